#include "agent/cluster/lease_keeper.h"

#include <algorithm>

#include "agent/jobs/record_files.h"
#include "agent/logic/job_record.h"
#include "base/log.h"
#include "base/threads.h"

namespace gpurota::agent {

namespace {

/// The supervisors go first. This is well inside the margin that the leader allows.
constexpr Seconds kHeadStart{0.5};

}  // namespace

LeaseKeeper::LeaseKeeper(EventLoop& loop, const Host& host, const Jobs& jobs)
    : loop_(loop),
      host_(host),
      jobs_(jobs),
      lease_(host.config.state_directory),
      in_use_(lease_.left() != HostLease::kEndless) {
  // The driver cannot answer for a frozen process, and that is no fault of either.
  host.mover.excuse_while([lease = lease_] { return lease.left() <= Seconds(0); });
  timer_ = loop_.after({}, [this] { stand_in(); });
}

void LeaseKeeper::notice(const proto::Assignment& assignment) {
  const proto::JobRecord* job = jobs_.find(assignment.job());
  if (!in_use_ || job == nullptr || !job->has_status() || assignment.visit() < job->status().visit()) return;
  if (assignment.goal() != proto::GOAL_DISCARD && assignment.visit() == job->status().visit()) return;
  if (!JobLease(directory_of(host_, assignment.job())).revoke())
    unrevoked_[assignment.job()] = job->status().visit();
}

Result<> LeaseKeeper::take(const proto::Pong& pong) {
  if (!in_use_ && pong.lease_s() == 0) return {};
  // It is tried again, since a step that waits for a lease keeps its job from being discarded.
  std::erase_if(unrevoked_, [&](const auto& entry) {
    const proto::JobRecord* job = jobs_.find(entry.first);
    return job == nullptr || job->status().visit() != entry.second ||
           JobLease(directory_of(host_, entry.first)).revoke();
  });
  if (!unrevoked_.empty()) return fail("job {} is still being discarded", unrevoked_.begin()->first);
  TRY(pong.lease_s() > 0 ? lease_.extend(Seconds(pong.sent_s() + pong.lease_s())) : lease_.remove());
  in_use_ = pong.lease_s() > 0;
  if (!lapsed_) watch();
  return {};
}

void LeaseKeeper::watch() {
  timer_ = loop_.after(std::max(lease_.left(), Seconds(0)) + kHeadStart, [this] { stand_in(); });
}

void LeaseKeeper::stand_in() {
  if (at_work_ > 0) {
    timer_ = loop_.after(kHeadStart, [this] { stand_in(); });
    return;
  }
  const bool lapsed = lease_.left() <= Seconds(0);
  if (std::exchange(lapsed_, lapsed) != lapsed) {
    lapsed ? log::warn("the lease has run out; jobs are frozen until a leader gives another")
           : log::info("there is a lease again; jobs go on");
  }
  for (const proto::JobRecord* job : jobs_.records()) {
    const JobDirectory directory = directory_of(host_, job->status().job());
    if (is_with_supervisor(*job) || !directory.find_init()) continue;
    ++at_work_;
    // A freeze can take long.
    run_detached([this, directory] {
      JobLease(directory).uphold();
      loop_.post([this] { --at_work_; });
    });
  }
  watch();
}

}  // namespace gpurota::agent
