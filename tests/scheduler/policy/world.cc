#include "tests/scheduler/policy/world.h"

#include <algorithm>
#include <stdexcept>

namespace gpurota::policy {
namespace {

void require(bool holds, const WorldJob& job, const char* fault) {
  if (!holds) throw std::logic_error(fmt::format("job {}: {}", job.spec.id, fault));
}

}  // namespace

Budgets shares(std::initializer_list<std::pair<std::string, double>> accounts) {
  Budgets budgets;
  for (const auto& [path, share] : accounts) budgets.accounts[path].share = share;
  return budgets;
}

HostSpec host(const std::string& name, int gpus, const std::string& type) {
  return {name, std::vector<GpuSpec>(gpus, {.type = type, .memory = gibibytes(80)}), 8.0 * gpus,
          gibibytes(64 * static_cast<uint64_t>(gpus))};
}

JobSpec job(const std::string& account, int gpus, double window_s) {
  return {.account = account,
          .user = "u1",
          .gpus = gpus,
          .may_span_hosts = true,
          .window = Seconds(window_s),
          .suspend_cost = Seconds(window_s / 100),
          .resume_cost = Seconds(window_s / 100)};
}

JobSpec tenant(const std::string& account, int weight, double window_s, uint64_t gib) {
  JobSpec spec = job(account, 1, window_s);
  spec.weight = weight;
  spec.gpu_memory = gibibytes(gib);
  return spec;
}

AccountFigures figures_of(Policy& policy, const std::string& account, Time now) {
  for (const AccountFigures& figures : policy.accounts(now)) {
    if (figures.account == account) return figures;
  }
  throw std::out_of_range(account);
}

World::World(const Budgets& budgets, const std::vector<HostSpec>& hosts, Order order)
    : policy(budgets, kStart, order) {
  for (const HostSpec& spec : hosts) set_host(spec);
}

JobId World::submit(JobSpec spec, double work_s) {
  spec.id = jobs.size() + 1;
  spec.submitted = now;
  jobs[spec.id] = {.spec = spec, .work = Seconds(work_s)};
  policy.add_job(spec, now);
  return spec.id;
}

void World::cancel(JobId id) {
  vacate(jobs.at(id), WorldJob::kEnded);
  jobs.at(id).suspension.reset();
  policy.remove_job(id, now);
}

void World::hold(JobId id, Time until) {
  WorldJob& held = jobs.at(id);
  held.held_until = until;
  policy.hold(id, until, now);
  if (until <= now || held.placement.empty()) return;
  vacate(held, WorldJob::kWaiting);
  policy.released(id, now);
}

void World::set_host(const HostSpec& spec) {
  hosts_[spec.name] = spec;
  policy.set_host(spec, now);
}

void World::remove_host(const std::string& name) {
  hosts_.erase(name);
  policy.remove_host(name, now);
  for (auto& [id, one] : jobs) {
    const auto there = [&](const HostGpus& part) { return part.host == name; };
    if (std::any_of(one.placement.begin(), one.placement.end(), there)) vacate(one, WorldJob::kWaiting);
  }
}

void World::vacate(WorldJob& leaving, WorldJob::State state) {
  if (leaving.state == WorldJob::kRunning) leaving.ran += now - leaving.began;
  leaving.state = state;
  leaving.placement.clear();
  leaving.due = kNever;
}

void World::run(double seconds) {
  const Time end = now + Seconds(seconds);
  for (int at_one_moment = 0;;) {
    const Plan plan = policy.decide(now);
    ++rounds;
    if (plan.next <= now) throw std::logic_error("the next round is not in the future");
    for (const SpareChange& change : plan.spares) {
      if (spares.erase(change.host) == 0) spares.insert(change.host);
      if (spares.contains(change.host) != change.spare) throw std::logic_error("a spare's change is none");
    }
    Time next = plan.next;
    for (const Decision& decision : plan.decisions) {
      decisions.push_back(decision);
      carry_out(decision);
      next = now;
    }
    for (const auto& [id, one] : jobs) next = std::min(next, one.due);
    at_one_moment = next == now ? at_one_moment + 1 : 0;
    if (at_one_moment > 1000) throw std::logic_error("decisions do not settle");
    now = std::min(next, end);
    if (next > end) return;
    for (auto& [id, one] : jobs) {
      if (one.due <= now) step(one);
    }
  }
}

void World::step(WorldJob& due) {
  const JobId id = due.spec.id;
  if (due.state == WorldJob::kRunning) return cancel(id);
  if (due.state == WorldJob::kStopping) {
    if (parks && !due.spec.may_move && due.placement.size() == 1) {
      due.suspension = {due.placement[0], same_gpus, due.spec.memory};
    }
    vacate(due, WorldJob::kWaiting);
    return policy.released(id, now, due.suspension);
  }
  if (start_fails()) return hold(id, now + retry_after);
  due.state = WorldJob::kRunning;
  due.began = now;
  due.safe_until += now - kStart;
  due.due = now + std::max(due.work - due.ran, Seconds(0));
  due.starts.push_back((now - kStart).count());
  policy.began(id, now);
}

void World::carry_out(const Decision& decision) {
  WorldJob& one = jobs.at(decision.job);
  require(!decision.reason.empty(), one, "a decision has no reason");
  if (decision.kind == Decision::Kind::kStart) {
    require(one.state == WorldJob::kWaiting && one.held_until <= now, one, "started though it does not wait");
    require(decision.window == (decision.allocated ? one.spec.window : Seconds(0)), one, "wrong window");
    check_placement(one, decision.placement);
    one.state = WorldJob::kStarting;
    one.placement = decision.placement;
    one.suspension.reset();
    one.allocated = decision.allocated;
    one.safe_until = kStart + decision.window;
    one.due = now + (one.starts.empty() ? Seconds(0) : one.spec.resume_cost);
  } else if (decision.kind == Decision::Kind::kPreempt) {
    require(one.state == WorldJob::kRunning, one, "preempted though it does not run");
    require(now >= one.safe_until - Seconds(1e-5), one, "its window was cut, or its refusal ignored");
    if (refuses(decision)) {
      one.safe_until = now + retry_after;
      return policy.refused(decision.job, one.safe_until, now);
    }
    ++one.preemptions;
    one.ran += now - one.began;
    one.state = WorldJob::kStopping;
    one.due = now + one.spec.suspend_cost;
  } else if (decision.kind == Decision::Kind::kStore) {
    require(one.suspension && one.suspension->kept_memory.count > 0, one, "stored though it is not parked");
    if (refuses(decision)) return policy.refused(decision.job, now + retry_after, now);
    one.suspension->kept_memory = {};
    policy.set_suspension(decision.job, one.suspension, now);
  } else {
    require(one.allocated != decision.allocated, one, "reclassified as what it is");
    require(!one.allocated || now >= one.began + one.spec.window - Seconds(1e-5) || one.safe_until <= now,
            one, "made unallocated inside its window");
    one.allocated = decision.allocated;
  }
}

void World::check_placement(const WorldJob& starting, const Placement& placement) const {
  const JobSpec& spec = starting.spec;
  size_t gpus = 0;
  require(spec.weight == 100 || placement.size() == 1, starting, "a tenant spans hosts");
  for (const HostGpus& part : placement) {
    require(hosts_.contains(part.host) && hosts_.at(part.host).open, starting, "placed on a closed host");
    require(spec.required_host.empty() || spec.required_host == part.host, starting,
            "not on its required host");
    if (const auto& tie = starting.suspension) {
      require(tie->former.host == part.host && (!tie->same_gpus || tie->former == part), starting, "moved");
    }
    const HostSpec& there = hosts_.at(part.host);
    require(spec.same.empty() ||
                (there.labels.contains(spec.same) &&
                 there.labels.at(spec.same) == hosts_.at(placement[0].host).labels.at(spec.same)),
            starting, "its hosts differ in its label");
    double cpus = 0;
    double memory = 0;
    const auto add = [&](const JobSpec& of, const HostGpus& seat) {
      const double share = static_cast<double>(seat.gpus.size()) / of.gpus;
      cpus += of.cpus * share;
      memory += static_cast<double>(of.memory.count) * share;
    };
    add(spec, part);
    for (const auto& [id, other] : jobs) {
      for (const HostGpus& seat : other.placement) {
        if (seat.host == part.host) add(other.spec, seat);
      }
      if (id != spec.id && spec.memory.count > 0 && other.suspension &&
          other.suspension->former.host == part.host) {
        memory += static_cast<double>(other.suspension->kept_memory.count);
      }
    }
    require(cpus <= there.cpus + 1e-3, starting, "CPUs are overcommitted");
    require(memory <= static_cast<double>(there.memory.count) + 2, starting, "memory is overcommitted");
    for (const int gpu : part.gpus) {
      check_room(starting, part.host, gpu);
      require(there.gpus.at(gpu).available && is_gpu_type(there.gpus[gpu].type, spec.gpu_type), starting,
              "wrong GPU");
    }
    gpus += part.gpus.size();
  }
  require(gpus == static_cast<size_t>(spec.gpus), starting, "wrong number of GPUs");
  for (const auto& [id, other] : jobs) {
    const bool both_debug = spec.job_class == JobClass::kDebug && other.spec.job_class == JobClass::kDebug;
    require(!both_debug || other.spec.user != spec.user || other.placement.empty(), starting,
            "second debug job");
  }
}

void World::check_room(const WorldJob& starting, const std::string& host, int gpu) const {
  int weights = starting.spec.weight;
  uint64_t memory = starting.spec.gpu_memory.count;
  for (const auto& [id, other] : jobs) {
    for (const HostGpus& seat : other.placement) {
      if (seat.host != host || std::count(seat.gpus.begin(), seat.gpus.end(), gpu) == 0) continue;
      require(starting.spec.weight < 100 && other.spec.weight < 100, starting, "a GPU is given twice");
      weights += other.spec.weight;
      memory += other.spec.gpu_memory.count;
    }
  }
  require(weights <= 100, starting, "a GPU's weights exceed 100");
  require(memory <= hosts_.at(host).gpus.at(gpu).memory.count, starting, "a GPU's memory is overcommitted");
}

double World::gpu_seconds(const std::function<bool(const JobSpec&)>& counts) const {
  double total = 0;
  for (const auto& [id, one] : jobs) {
    const Seconds ran = one.ran + (one.state == WorldJob::kRunning ? now - one.began : Seconds(0));
    if (counts(one.spec)) total += one.spec.gpus * one.spec.weight / 100.0 * ran.count();
  }
  return total;
}

double World::gpu_seconds(const std::string& account) const {
  return gpu_seconds([&](const JobSpec& spec) { return spec.account.starts_with(account); });
}

int World::preemptions() const {
  int total = 0;
  for (const auto& [id, one] : jobs) total += one.preemptions;
  return total;
}

}  // namespace gpurota::policy
