// Strangers, silence and leases, on a clock that the test moves.
#include "scheduler/leader/connections/gateway.h"

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "scheduler/leader/connections/doorstep.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;
using test::must;

TEST(Doorstep, TheLargestCrowdMakesRoom) {
  Doorstep doorstep;
  ConnectionId id = 1;
  EXPECT_FALSE(doorstep.arrive(id, "honest"));
  size_t pushed_out = 0;
  for (int i = 0; i < 5000; ++i) {
    const auto gone = doorstep.arrive(++id, std::to_string(i % 40));
    if (!gone) continue;
    ASSERT_NE(*gone, 1U);
    doorstep.leave(*gone);
    ++pushed_out;
  }
  EXPECT_EQ(5001 - pushed_out, Doorstep::kMostInAll);
}

/// Three hosts with a job each, whose agents ping every second unless they are cut off.
class Silence : public ::testing::Test {
 protected:
  static constexpr double kLease = 30;

  void begin() {
    start_leader();
    for (int i = 0; i < 3; ++i) connect(agents.emplace_back(fmt::format("host{}", i), 1, "h100"));
    for (const FakeAgent& agent : agents) {
      proto::JobSpec spec = job_of(1e6);
      spec.set_host(agent.info.name());
      run_for(1);
      send(submit_request(spec));
    }
    run_for(3);
  }

  void start_leader() {
    gateway.reset();
    Ledger ledger = must(Ledger::open(directory.path() + "/ledger"));
    gateway.emplace(
        config, must(Service::open(std::move(ledger), {.boot = "boot", .new_cluster_id = "cluster"}, now)),
        now);
    for (FakeAgent& agent : agents) {
      agent.connection = 0;
      if (!cut.contains(agent.info.name())) connect(agent);
    }
  }

  void connect(FakeAgent& agent) {
    gateway->connected_locally(++last_id);
    agent.connect(last_id, now);
  }

  /// Through host0.
  uint64_t send(const proto::Request& request) {
    proto::ForwardedRequest& forwarded = *agents[0].outbox.emplace_back().mutable_request();
    forwarded.set_ticket(++last_id);
    *forwarded.mutable_request() = request;
    *forwarded.mutable_request()->mutable_caller() = user(0);
    return last_id;
  }

  void pass(double seconds) { now = {now.steady + Seconds(seconds), now.wall + seconds}; }

  void run_for(int seconds) {
    for (; seconds > 0; --seconds) {
      pass(1);
      gateway->tick(now);
      for (FakeAgent& agent : agents) speak(agent);
      for (const auto& [connection, message] : gateway->flush(now).output.messages) hear(connection, message);
    }
  }

  void speak(FakeAgent& agent) {
    if (cut.contains(agent.info.name())) return;
    agent.work(now);
    if (pings) agent.outbox.emplace_back().mutable_ping()->set_sent_s(now.steady.count());
    for (const proto::AgentMessage& message : std::exchange(agent.outbox, {}))
      gateway->receive(agent.connection, message, now);
  }

  void hear(ConnectionId connection, const proto::LeaderMessage& message) {
    if (message.has_response()) answers[message.response().ticket()] = message.response().response();
    for (FakeAgent& agent : agents) {
      if (agent.connection != connection) continue;
      if (message.has_assignment()) agent.inbox.push_back(message.assignment());
      if (message.has_pong())
        lease_ends[agent.info.name()] = message.pong().sent_s() + message.pong().lease_s();
    }
  }

  /// Takes a second.
  proto::HostState state_of(int host) {
    proto::Request request;
    request.mutable_list_hosts();
    const uint64_t ticket = send(request);
    run_for(1);
    return answers.at(ticket).hosts().hosts(host).state();
  }

  /// How long after the end of its lease host1 is fenced.
  double await_fence() {
    for (int i = 0; i < 1000 && state_of(1) != proto::HOST_FENCED; ++i) {
    }
    return now.steady.count() - lease_ends.at("host1");
  }

  Config config{.lease = Seconds(kLease)};
  TempDirectory directory = test::scratch();
  Moment now{Seconds(1000), 1.9e9};
  std::optional<Gateway> gateway;
  std::deque<FakeAgent> agents;
  std::set<std::string> cut;
  bool pings = true;
  std::map<uint64_t, proto::Response> answers;
  std::map<std::string, double> lease_ends;
  uint64_t last_id = 0;
};

TEST_F(Silence, AnAgentThatNeverPingsStaysConnectedAndIsNeverFenced) {
  pings = false;
  begin();
  run_for(200);
  EXPECT_EQ(state_of(1), proto::HOST_READY);
  gateway->disconnected(agents[1].connection, now);
  run_for(200);
  EXPECT_EQ(state_of(1), proto::HOST_UNREACHABLE);
}

TEST_F(Silence, WithoutLeasesAHostIsUnreachableAfterTheTimeoutAndStaysSo) {
  config.lease = {};
  begin();
  cut = {"host1"};
  run_for(14);
  EXPECT_EQ(state_of(1), proto::HOST_READY);
  EXPECT_EQ(state_of(1), proto::HOST_UNREACHABLE);
  run_for(500);
  EXPECT_EQ(state_of(1), proto::HOST_UNREACHABLE);
}

TEST_F(Silence, AHostIsFencedSoonAfterItsLeaseAndNeverBefore) {
  begin();
  cut = {"host1"};
  EXPECT_NEAR(await_fence(), 3, 1);
  EXPECT_EQ(state_of(2), proto::HOST_READY);
}

TEST_F(Silence, TheNextLeaderHonoursALeaseThatIsLongerThanItsOwn) {
  begin();
  cut = {"host1"};
  config.lease = Seconds(3);
  start_leader();
  EXPECT_NEAR(await_fence(), 3, 1);
}

TEST_F(Silence, AHostThatMayNotHaveReceivedItsFirstLeaseIsNotFenced) {
  config.lease = {};
  begin();
  config.lease = Seconds(kLease);
  run_for(1);
  cut = {"host1"};
  run_for(500);
  EXPECT_EQ(state_of(1), proto::HOST_UNREACHABLE);
}

TEST_F(Silence, ALeaderThatHearsTooFewHostsSuspectsItself) {
  begin();
  cut = {"host1", "host2"};
  run_for(500);
  EXPECT_EQ(state_of(1), proto::HOST_UNREACHABLE);
  cut = {"host1"};
  connect(agents[2]);
  run_for(25);
  EXPECT_EQ(state_of(1), proto::HOST_UNREACHABLE);
  run_for(10);
  EXPECT_EQ(state_of(1), proto::HOST_FENCED);
}

TEST_F(Silence, ALeaderThatWasStoppedFencesNobody) {
  begin();
  pass(1000);
  run_for(100);
  EXPECT_EQ(state_of(1), proto::HOST_READY);
}

TEST_F(Silence, AnOperatorsFenceWaitsForTheLease) {
  begin();
  cut = {"host1", "host2"};
  run_for(20);
  const uint64_t ticket = send(host_request(HostOrder::FENCE, "host1"));
  EXPECT_NEAR(await_fence(), 3, 1);
  EXPECT_TRUE(answers.at(ticket).has_drains());
}

TEST_F(Silence, FencingAConnectedHostIsRefusedAtOnceOrEndsItsLeaseFirst) {
  begin();
  proto::Request order = host_request(HostOrder::FENCE, "host1");
  const uint64_t refused = send(order);
  run_for(1);
  EXPECT_TRUE(contains(refusal_of(answers.at(refused)), "still connected"));

  order.mutable_host_order()->set_cuts_windows(true);
  const uint64_t held = send(order);
  run_for(25);
  EXPECT_FALSE(answers.contains(held));
  EXPECT_LT(lease_ends.at("host1"), now.steady.count() + 0.01);
  run_for(10);
  EXPECT_EQ(state_of(1), proto::HOST_FENCED);
}

}  // namespace
}  // namespace gpurota::leader
