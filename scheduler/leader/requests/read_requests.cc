// Questions about jobs, images, hosts and accounts, which any user may ask.
#include <map>
#include <utility>

#include "base/text.h"
#include "proto/names.h"
#include "scheduler/budgets/names.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/ledger/rewind.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/explanation.h"
#include "scheduler/leader/views/group_views.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

/// A page of history reads no more jobs than this, so that a filter cannot stall the leader.
constexpr uint64_t kHistoryPage = 500;

bool matches(const Job& job, const proto::ListHistory& filter) {
  const std::string account = lower_case(job.spec().account());
  const std::string wanted = lower_case(filter.account());
  return (wanted.empty() || account == wanted || is_below(account, wanted)) &&
         (filter.user().empty() || filter.user() == user_name(job.spec().owner())) &&
         job.ended() >= filter.since();
}

proto::Tenant tenant_view(const Job& job, const std::string& gpu) {
  proto::Tenant tenant;
  tenant.set_gpu(gpu);
  tenant.set_job(job.id());
  tenant.set_user(user_name(job.spec().owner()));
  tenant.set_weight(job.spec().weight());
  tenant.set_gpu_memory_bytes(job.spec().gpu_memory_bytes());
  return tenant;
}

proto::EndedJob ended_view(State& state, const Job& job, bool with_stints) {
  proto::EndedJob ended;
  *ended.mutable_job() = with_stints ? full_view(state, job) : listed_view(state, job);
  ended.set_began(job.first_began());
  ended.set_gpu_seconds(job.gpu_seconds());
  ended.set_charged_gpu_seconds(job.charged_gpu_seconds());
  ended.set_suspend_s(job.suspend_cost_s());
  ended.set_resume_s(job.resume_cost_s());
  for (const Job& replica : all_replicas(state, job)) {
    if (ended.began() == 0) ended.set_began(replica.first_began());
    ended.set_gpu_seconds(ended.gpu_seconds() + replica.gpu_seconds());
    ended.set_charged_gpu_seconds(ended.charged_gpu_seconds() + replica.charged_gpu_seconds());
  }
  return ended;
}

}  // namespace

Result<> show(State& state, Ticket ticket, JobId id) {
  proto::JobView view = TRY(view_of(state, id));
  *state.answer(ticket).mutable_job() = std::move(view);
  return {};
}

Result<> list_jobs(State& state, Ticket ticket, const proto::ListJobs& request) {
  proto::JobList& list = *state.answer(ticket).mutable_jobs();
  auto next = state.jobs.upper_bound(request.after());
  for (size_t bytes = 0; next != state.jobs.end() && bytes < kPageBytes; ++next) {
    if (whole_of(state, next->second) == nullptr)
      bytes += (*list.add_jobs() = listed_view(state, next->second)).ByteSizeLong();
  }
  list.set_more(next != state.jobs.end());
  return {};
}

Result<> list_history(State& state, Ticket ticket, const proto::ListHistory& request) {
  proto::History& history = *state.answer(ticket).mutable_history();
  const std::vector<Job> jobs = state.ledger.ended_jobs(request.after(), kHistoryPage);
  if (jobs.size() == kHistoryPage) history.set_next(jobs.back().id());
  size_t bytes = 0;
  for (const Job& job : jobs) {
    if (!matches(job, request)) continue;
    if (job.spec().has_replica() && find_job(state, job.spec().replica().job())) continue;
    bytes += (*history.add_jobs() = ended_view(state, job, request.with_stints())).ByteSizeLong();
    if (bytes < kPageBytes) continue;
    history.set_next(job.id());
    break;
  }
  return {};
}

Result<> list_images(State& state, Ticket ticket, const proto::ListImages& request) {
  if (request.job() != 0) TRY(find_job(state, request.job()));
  proto::ImageList& list = *state.answer(ticket).mutable_images();
  // A sweep deletes the images of each job up to this one that is not listed.
  if (request.job() != 0 || !may_lack_jobs(state)) list.set_last_job(state.last_job_id);
  auto next = request.job() != 0 ? state.jobs.find(request.job()) : state.jobs.upper_bound(request.after());
  for (size_t bytes = 0; next != state.jobs.end(); ++next) {
    const Job& job = next->second;
    list.add_live_jobs(job.id());
    bytes += sizeof(JobId);
    for (const proto::ImageInfo& image : job.images()) {
      proto::ImageView& view = *list.add_images();
      view.set_job(job.id());
      view.set_user(user_name(job.spec().owner()));
      if (job.on_host()) view.set_host(job.host());
      *view.mutable_image() = image;
      bytes += view.ByteSizeLong();
    }
    if (request.job() != 0) break;
    if (bytes < kPageBytes) continue;
    list.set_next(job.id());
    break;
  }
  return {};
}

Result<> list_hosts(State& state, Ticket ticket) {
  proto::HostList& list = *state.answer(ticket).mutable_hosts();
  for (const auto& [name, host] : state.hosts) {
    proto::HostView& view = *list.add_hosts();
    *view.mutable_info() = host.info;
    *view.mutable_status() = host.status;
    view.set_state(host_state(state, host));
    view.set_spare(state.spares.hosts.contains(name));
    for (const proto::ClosureEntry& closure : host.closures.closures())
      *view.add_closures() = closure_view(state, host, closure);
    std::map<std::string_view, JobId> holders;
    for (const JobId id : host.jobs) {
      const Job& job = state.jobs.at(id);
      if (!job.has_holding()) continue;
      for (const std::string& uuid : gpus_on(job, host)) {
        holders.emplace(uuid, id);
        if (job.spec().share_gpu()) *view.add_tenants() = tenant_view(job, uuid);
      }
    }
    for (const proto::Gpu& gpu : host.info.gpus()) view.add_holders(holders[gpu.uuid()]);
  }
  return {};
}

Result<> why(State& state, Ticket ticket, JobId id) {
  proto::Explanation view = TRY(explanation_of(state, id));
  *state.answer(ticket).mutable_explanation() = std::move(view);
  return {};
}

Result<> preview(State& state, Ticket ticket, const proto::User& caller, const proto::Submit& request) {
  proto::Explanation view = TRY(preview_of(state, caller, request));
  *state.answer(ticket).mutable_explanation() = std::move(view);
  return {};
}

Result<> share(State& state, Ticket ticket) {
  proto::ShareTree tree = share_tree(state);
  *state.answer(ticket).mutable_shares() = std::move(tree);
  return {};
}

}  // namespace gpurota::leader
