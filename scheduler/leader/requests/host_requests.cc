// Operators' orders about hosts and GPUs: cordon, drain, uncordon, fence and remove.
#include <algorithm>
#include <set>
#include <vector>

#include "base/log.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/requests/requests.h"

namespace gpurota::leader {
namespace {

using proto::ClosureEntry;
using proto::HostOrder;

struct Target {
  Host* host = nullptr;
  /// What the order would say of it.
  ClosureEntry closure;
};

/// A closed GPU may have been taken out, and another put in its place. An order to open it means the old one.
Result<std::string> uuid_at(const Host& host, uint32_t index, bool prefers_closed) {
  std::string closed;
  for (const ClosureEntry& closure : host.closures.closures()) {
    if (!closure.gpu().empty() && closure.source() == kByOperator && index_of(host, closure) == index)
      closed = closure.gpu();
  }
  if (prefers_closed && !closed.empty()) return closed;
  for (const proto::Gpu& gpu : host.info.gpus()) {
    if (gpu.index() == index) return gpu.uuid();
  }
  if (!closed.empty()) return closed;
  return fail("{} has no GPU {}; it has {}, numbered from 0", host.info.name(), index, host.info.gpus_size());
}

Result<Target> resolve(State& state, const proto::User& caller, const HostOrder& order,
                       const proto::Target& named) {
  Target target{.host = TRY(find_host(state, named.host()))};
  ClosureEntry& closure = target.closure;
  closure.set_source(std::string(kByOperator));
  closure.set_kind(order.action() == HostOrder::DRAIN ? proto::HOST_DRAINING : proto::HOST_CORDONED);
  closure.set_cuts_windows(order.action() == HostOrder::DRAIN && order.cuts_windows());
  closure.set_reason(order.reason());
  closure.set_by(user_name(caller));
  if (!named.has_gpu()) return target;
  if (order.action() == HostOrder::FENCE || order.action() == HostOrder::REMOVE) {
    return fail("only a whole host can be {}; for one GPU, run `gpurota drain {}:{}`",
                order.action() == HostOrder::FENCE ? "fenced" : "removed", named.host(), named.gpu());
  }
  closure.set_gpu(TRY(uuid_at(*target.host, named.gpu(), order.action() == HostOrder::UNCORDON)));
  closure.set_gpu_index(named.gpu());
  return target;
}

Result<> check(const State& state, const HostOrder& order, const Host& host) {
  const std::string& name = host.info.name();
  if (order.action() == HostOrder::FENCE && host.connection != 0 && !order.cuts_windows() &&
      !order.dry_run() && !host.jobs.empty()) {
    return fail(
        "{0} is still connected, and fencing is for a dead host; `gpurota drain {0} --now` loses no work, "
        "and "
        "`gpurota fence {0} --now` kills its jobs",
        name);
  }
  if (order.action() != HostOrder::REMOVE) return {};
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    if (!job.has_holding() && portable_image(job) != nullptr) continue;
    return fail("job {1} still depends on {0}; run `gpurota drain {0}`, or `gpurota fence {0}` if it is dead",
                name, id);
  }
  if (host.connection != 0)
    return fail("{} is still connected, and would join again; stop its agent first", name);
  return {};
}

proto::DrainView look(const State& state, const Target& target) {
  const Host& host = *target.host;
  const std::string& gpu = target.closure.gpu();
  const ClosureEntry* closure = find_closure(host, gpu, kByOperator);
  if (closure == nullptr) closure = find_closure(host, gpu);
  if (closure != nullptr) return drain_view(state, host, *closure);
  ClosureEntry none;
  none.set_gpu(gpu);
  none.set_kind(host.connection != 0 ? proto::HOST_READY : proto::HOST_UNREACHABLE);
  return drain_view(state, host, none);
}

proto::DrainView close(State& state, const HostOrder& order, Target target) {
  const ClosureEntry* old = find_closure(*target.host, target.closure.gpu(), kByOperator);
  const bool was_draining = old != nullptr && old->kind() == proto::HOST_DRAINING;
  // Running `drain` again is also the way to watch one, which must not take its --now back.
  if (was_draining && order.action() == HostOrder::DRAIN && old->cuts_windows())
    target.closure.set_cuts_windows(true);
  if (!order.dry_run()) close_target(state, *target.host, target.closure);
  proto::DrainView view =
      order.dry_run() ? drain_view(state, *target.host, target.closure) : look(state, target);
  if (was_draining && order.action() == HostOrder::CORDON)
    view.add_notes("this calls off the drain of " + target_name(*target.host, target.closure));
  return view;
}

proto::DrainView open(State& state, const HostOrder& order, const Target& target) {
  Host& host = *target.host;
  const std::string& gpu = target.closure.gpu();
  const auto is_lifted = [&](const ClosureEntry& closure) {
    return closure.gpu() == gpu && (closure.source() == kByOperator || closure.source() == kByFencing);
  };
  if (!order.dry_run()) {
    open_target(state, host, gpu, kByOperator);
    open_target(state, host, gpu, kByFencing);
  }
  proto::DrainView view = look(state, target);
  for (const ClosureEntry& other : host.closures.closures()) {
    if (!is_lifted(other) && (gpu.empty() || other.gpu().empty() || other.gpu() == gpu))
      view.add_notes("still closed: " + describe_closure(host, other) +
                     (is_repair_closure(other) ? "; see `gpurota repairs`" : ""));
  }
  return view;
}

std::string fate_when_fenced(const State& state, const Job& job) {
  if (!job.has_holding() && portable_image(job) != nullptr) return "";
  const auto image = std::find_if(job.images().begin(), job.images().end(), is_shared);
  if (image != job.images().end() && keeps_shared_images(state, job)) {
    return fmt::format("it goes on from an image that was made {} ago",
                       format_duration(Seconds(std::max(0.0, state.wall - image->made()))));
  }
  if (is_adopted(job) || job.spec().on_preempt() == proto::ON_PREEMPT_CANCEL) return "it fails";
  return "it has no shared image, so it starts again";
}

proto::DrainView fence(State& state, const HostOrder& order, const Target& target) {
  Host& host = *target.host;
  std::vector<proto::Leaver> leavers;
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    proto::Leaver& leaver = leavers.emplace_back();
    leaver.set_job(id);
    leaver.set_user(user_name(job.spec().owner()));
    leaver.set_state(job.state());
    leaver.set_loses_state(fate_when_fenced(state, job));
  }
  if (!order.dry_run()) fence_host(state, host, target.closure.by(), order.reason());
  proto::DrainView view = look(state, target);
  view.mutable_jobs()->Assign(leavers.begin(), leavers.end());
  return view;
}

proto::DrainView remove(State& state, const HostOrder& order, const Target& target) {
  Host& host = *target.host;
  const std::string name = host.info.name();
  proto::DrainView view = look(state, target);
  std::vector<JobId> adopted;
  size_t named = 0;
  for (const auto& [id, job] : state.jobs) {
    if (job.spec().host() != name) continue;
    if (is_adopted(job)) adopted.push_back(id);
    named += is_adopted(job) ? 0 : 1;
  }
  if (named > 0)
    view.add_notes(
        fmt::format("jobs that name {} with -w, and wait for a host of that name: {}", name, named));
  if (order.dry_run()) return view;

  for (const JobId id : std::set(host.jobs)) {
    Job& job = state.jobs.at(id);
    discard(state, job);
    tell_suspension(state, job);
    if (job.cancelled()) {
      cancel_job(state, job, job.asked_reason());
    } else {
      steer(state, job);
    }
  }
  for (const JobId id : adopted) {
    state.jobs.at(id).set_reason(name + " was removed");
    end_job(state, state.jobs.at(id), proto::STATE_FAILED, proto::kExitOwnFailure);
  }
  while (!host.closures.closures().empty()) {
    const ClosureEntry last = *host.closures.closures().rbegin();
    open_target(state, host, last.gpu(), last.source());
  }
  log::info("{} was removed by {}", name, target.closure.by());
  state.policy->remove_host(name, state.now);
  drop_repairs(state, host);
  state.ledger.drop_host(name);
  state.hosts.erase(name);
  note_host_change(state);
  return view;
}

proto::DrainView carry_out(State& state, const HostOrder& order, const Target& target) {
  switch (order.action()) {
    case HostOrder::CORDON:
    case HostOrder::DRAIN:
      return close(state, order, target);
    case HostOrder::UNCORDON:
      return open(state, order, target);
    case HostOrder::FENCE:
      return fence(state, order, target);
    case HostOrder::REMOVE:
      return remove(state, order, target);
    default:
      return look(state, target);
  }
}

}  // namespace

Result<> order_hosts(State& state, Ticket ticket, const proto::User& caller, const HostOrder& order) {
  if (!HostOrder::Action_IsValid(order.action()))
    return fail("the leader does not know this order; upgrade it");
  if (order.action() != HostOrder::LOOK && !caller.is_operator())
    return fail("only an operator may close, open, fence or remove a host, and {} is not one",
                user_name(caller));
  if (order.targets().empty() || order.targets_size() > kMostTargets)
    return fail("name from 1 to {} hosts or GPUs", kMostTargets);
  if (order.reason().size() > kLongestOrderReason)
    return fail("a reason is at most {} bytes long", kLongestOrderReason);

  std::vector<Target> targets;
  std::set<std::pair<const Host*, std::string>> seen;
  for (const proto::Target& named : order.targets()) {
    Target target = TRY(resolve(state, caller, order, named));
    TRY(check(state, order, *target.host));
    if (seen.emplace(target.host, target.closure.gpu()).second) targets.push_back(std::move(target));
  }
  proto::DrainList list;
  for (const Target& target : targets) *list.add_targets() = carry_out(state, order, target);
  *state.answer(ticket).mutable_drains() = std::move(list);
  return {};
}

}  // namespace gpurota::leader
