// The parts of the agent that keep jobs as the leader wants them, joined to each other. agent.cc adds the
// rest, and tests/simulation runs these alone.
#pragma once

#include <cstdint>
#include <functional>

#include "agent/cluster/forwarder.h"
#include "agent/cluster/leader_link.h"
#include "agent/cluster/lease_keeper.h"
#include "agent/jobs/jobs.h"
#include "agent/storage/storage.h"

namespace gpurota::agent {

/// Used only on the loop's thread. To set it going, have `jobs` carry on, and then start `leader`.
class Core {
 public:
  /// How it reaches the rest of the agent. Each may be left out, and none is called by the constructor.
  struct Handlers {
    /// The host's outsiders, ailments and repairs.
    std::function<proto::HostStatus()> status = [] { return proto::HostStatus(); };
    Jobs::Lookout gpus;
    /// Called once the leader has been told.
    std::function<void(uint64_t)> on_job_changed = [](uint64_t /*job*/) {};
    Jobs::OnStep on_step = [](proto::Step /*step*/, Seconds /*took*/, bool /*failed*/) {};
    std::function<void(const proto::StreamChunk&)> on_stream = [](const proto::StreamChunk& /*chunk*/) {};
    std::function<void(const proto::RepairOrder&)> on_repair = [](const proto::RepairOrder& /*order*/) {};
    std::function<void()> on_leader_lost = [] {};
  };

  Core(EventLoop& loop, const Host& host, proto::HostRecord record, Handlers handlers);

  /// Answers a client's request here, or has the leader answer it. It calls back as `Forwarder::ask` does.
  [[nodiscard]] Subscription serve(proto::Request request, const proto::User& caller,
                                   const Forwarder::OnResponse& on_response);
  /// Tells the leader how the host stands.
  void send_status();

  LeaderLink leader;
  Forwarder forwarder;
  Jobs jobs;

 private:
  LeaderLink::Handlers link_handlers(const Handlers& outside);
  [[nodiscard]] proto::HostStatus status() const;
  [[nodiscard]] proto::Hello hello() const;
  void send_report(const proto::JobReport& report);

  const Host& host_;
  const Handlers handlers_;
  Storage storage_;
  LeaseKeeper lease_;
};

}  // namespace gpurota::agent
