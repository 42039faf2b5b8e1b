// The real service and a real ledger file, with fake agents and a clock that the test moves.
// The ledger is in PostgreSQL instead where test_postgres.h finds a server.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "scheduler/leader/service.h"
#include "tests/scheduler/leader/fake_agent.h"
#include "tests/support/testing.h"

namespace gpurota::leader {

proto::User user(uint32_t uid);

/// A one-GPU job that runs for `seconds`.
proto::JobSpec job_of(double seconds, double window = 0, const std::string& account = "");
proto::JobSpec on_host(proto::JobSpec spec, const std::string& host);

proto::Request submit_request(const proto::JobSpec& spec, const std::string& token = "");
proto::Request cancel_request(uint64_t job);
proto::Request suspend_request(uint64_t job, proto::JobState to);
proto::Request resume_request(uint64_t job);
proto::Request apply_request(const std::string& text, const std::string& token = "");

proto::Request checkpoint_request(uint64_t job);
proto::Request host_request(proto::HostOrder::Action action, const std::string& host,
                            std::optional<uint32_t> gpu = std::nullopt);

/// The line of a REFUSED answer, or a remark that it is something else.
std::string refusal_of(const proto::Response& response);

class TestCluster {
 public:
  explicit TestCluster(int hosts = 1, int gpus = 1, const std::string& budgets = "");

  FakeAgent& add_host(int gpus, const std::string& type = "h100");
  /// Every host gets every rung, and this shared tier unless it is empty.
  void equip(const std::string& tier = "tier");
  void power_off(FakeAgent& agent);
  /// Its jobs that had processes have lost them.
  void power_on(FakeAgent& agent);
  void connect(FakeAgent& agent);
  void disconnect(FakeAgent& agent);

  /// As by kill -9: what was not flushed is lost.
  void kill_leader();
  void start_leader();
  /// Both of those, and every agent connects again.
  void restart();

  /// These two say whether any message moved.
  bool deliver(FakeAgent& agent);
  bool flush();
  /// Passes messages until there are none.
  void settle();
  /// Lets time pass, stopping only where the service or an agent has said that something is due.
  void run_for(double seconds);
  /// Lets time pass with nobody acting.
  void skip(double seconds);

  /// Sends through the first connected host. Returns the key of the answer in `answers`.
  uint64_t send(proto::Request request, uint32_t uid = 1);
  /// Throws if there is no answer once all has settled.
  proto::Response ask(const proto::Request& request, uint32_t uid = 1);

  uint64_t submit(const proto::JobSpec& spec, uint32_t uid = 1);
  proto::JobView show(uint64_t job);
  std::string state_of(uint64_t job);
  /// As an operator. Throws if that is refused.
  proto::DrainView order(proto::HostOrder::Action action, const std::string& host,
                         std::optional<uint32_t> gpu = std::nullopt);
  proto::HostState host_state(const std::string& host);
  proto::Explanation why(uint64_t job);
  proto::AccountShare share(const std::string& account);
  std::map<uint64_t, proto::EndedJob> history();
  /// Runs SQL on the ledger, from outside the leader.
  void sql(const std::string& script) const;

  TempDirectory directory = test::scratch();
  std::string ledger_path = directory.path() + "/ledger";
  ServiceOptions options{.boot = "boot1"};
  Moment now{Seconds(1000), 1.9e9};
  std::optional<Service> service;
  std::deque<FakeAgent> agents;
  std::map<uint64_t, proto::Response> answers;
  std::vector<proto::LeaderMessage> greetings;
  int ledger_failures = 0;

 private:
  /// Checked after each round of messages.
  void expect_one_copy_of_each_job() const;

  Seconds flush_at_{};
  uint64_t last_id_ = 0;
};

}  // namespace gpurota::leader
