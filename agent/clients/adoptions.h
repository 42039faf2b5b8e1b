// Makes jobs of processes that gpurota did not start, when their shims ask.
#pragma once

#include <map>
#include <string>

#include "agent/cluster/forwarder.h"
#include "agent/host/host.h"
#include "agent/jobs/jobs.h"
#include "proto/adoption.h"
#include "proto/connection.h"

namespace gpurota::agent {

/// Nothing here is durable: after a restart each shim asks again, and its token finds it the same job.
class Adoptions {
 public:
  Adoptions(EventLoop& loop, const Host& host, Fd listener, Forwarder& leader, const Jobs& jobs);

  /// To be called at each change of a job, since one may now be able to run.
  void job_changed(uint64_t job);

 private:
  struct Applicant {
    Fd socket;
    pid_t pid = 0;
    proto::User user;
    std::string received;
    proto::Request submission;
    uint64_t job = 0;
    std::string last_notice;
    Subscription readable;
    /// What it is waiting for: the rest of its request, the leader, or the time to ask the leader again.
    Subscription pending;
    Subscription notice;
  };

  void accept(Fd socket);
  void receive(uint64_t key);
  void consider(uint64_t key);
  Result<> identify(Applicant& applicant, proto::JobSpec spec) const;
  void submit(uint64_t key);
  void await_turn(uint64_t key);
  /// Repeats the request for as long as there is no leader.
  void ask(uint64_t key, const proto::Request& request, const Forwarder::OnResponse& on_response);
  void withdraw(uint64_t key);
  void notify(uint64_t key, const std::string& text);
  void admit(uint64_t key, const proto::JobRecord& job);
  void conclude(uint64_t key, adoption::Verdict verdict, const std::string& text = "");

  EventLoop& loop_;
  const Host& host_;
  Forwarder& leader_;
  const Jobs& jobs_;
  std::map<uint64_t, Applicant> applicants_;
  uint64_t last_key_ = 0;
  proto::Listener listener_;
};

}  // namespace gpurota::agent
