// The agent's part in leases: it writes down what the leader grants, keeps that from jobs that have gone on
// elsewhere, and stands in for a supervisor that is dead or from a release without leases.
#pragma once

#include <cstdint>
#include <map>

#include "agent/host/host.h"
#include "agent/jobs/jobs.h"
#include "agent/lease.h"
#include "base/event_loop.h"
#include "proto/cluster.pb.h"

namespace gpurota::agent {

class LeaseKeeper {
 public:
  LeaseKeeper(EventLoop& loop, const Host& host, const Jobs& jobs);
  LeaseKeeper(const LeaseKeeper&) = delete;

  /// Call it before the jobs see the assignment.
  void notice(const proto::Assignment& assignment);
  Result<> take(const proto::Pong& pong);

 private:
  void watch();
  void stand_in();

  EventLoop& loop_;
  const Host& host_;
  const Jobs& jobs_;
  HostLease lease_;
  bool in_use_;
  bool lapsed_ = false;
  /// How many threads are upholding the lease.
  size_t at_work_ = 0;
  /// By job: the visits that must be kept from the next lease, and could not be yet.
  std::map<uint64_t, uint64_t> unrevoked_;
  Subscription timer_;
};

}  // namespace gpurota::agent
