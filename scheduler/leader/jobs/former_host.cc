#include "scheduler/leader/jobs/former_host.h"

#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/jobs/goals.h"

namespace gpurota::leader {
namespace {

/// The caller must assign a goal next. Returns false if that host is no longer to be counted on.
bool resume_visit(State& state, Job& job) {
  const auto host = state.hosts.find(job.former_host().name());
  if (host == state.hosts.end() || is_fenced(host->second) || job.images().empty()) {
    release_former_host(state, job);
    return false;
  }
  job.set_host(host->first);
  job.set_on_host(true);
  host->second.jobs.insert(job.id());
  job.mutable_assignment()->set_visit(job.former_host().visit());
  // In case the host has lost its record meanwhile.
  *job.mutable_assignment()->mutable_images() = job.images();
  job.mutable_images(0)->set_local(true);
  job.clear_former_host();
  return true;
}

}  // namespace

void set_out_for(State& state, Job& job, const std::string& host) {
  if (job.on_host() && job.host() != host) {
    if (is_arriving(job) || job.has_former_host() || job.images().empty() || !job.images(0).local()) {
      discard(state, job);
    } else {
      job.mutable_former_host()->set_name(job.host());
      job.mutable_former_host()->set_visit(job.assignment().visit());
      detach(state, job);
    }
  }
  if (job.has_former_host() && job.former_host().name() == host) resume_visit(state, job);
}

void return_to_former_host(State& state, Job& job, bool damaged) {
  if (!job.has_former_host() || !resume_visit(state, job)) return;
  if (damaged) {
    job.mutable_images(0)->clear_digest();
    job.mutable_assignment()->mutable_images(0)->clear_digest();
  }
  assign(state, job, proto::GOAL_STORE, "it could not be restored on another host");
}

void release_former_host(State& state, Job& job) {
  if (!job.has_former_host()) return;
  // A host that is away is told when it reports the job.
  const auto host = state.hosts.find(job.former_host().name());
  if (host != state.hosts.end() && host->second.connection != 0) {
    proto::Assignment order = whole_assignment(state, job, proto::GOAL_DISCARD);
    order.set_visit(job.former_host().visit());
    order.clear_images();
    *state.message_to(host->second.connection).mutable_assignment() = std::move(order);
  }
  job.clear_former_host();
  state.touch(job);
}

bool is_kept_on(const Job& job, const Host& host, const proto::JobReport& report) {
  return job.has_former_host() && job.former_host().name() == host.info.name() &&
         job.former_host().visit() == report.visit() && report.state() == proto::STATE_STORED;
}

}  // namespace gpurota::leader
