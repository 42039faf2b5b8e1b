// Who may ask what of the leader.
#include "scheduler/leader/connections/access.h"

#include <string>
#include <vector>

#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;
using test::error_of;

proto::Request order_for(HostOrder::Action action, const std::vector<std::string>& hosts) {
  proto::Request request;
  request.mutable_host_order()->set_action(action);
  for (const std::string& host : hosts) request.mutable_host_order()->add_targets()->set_host(host);
  return request;
}

/// "operator", "user", or the refusal. Every caller claims to be an operator.
std::string verdict(const Config& config, const Origin& origin, proto::Request request, uint32_t uid) {
  *request.mutable_caller() = user(uid);
  request.mutable_caller()->set_is_operator(true);
  const Result<> allowed = authorise(config, origin, request);
  return !allowed ? error_of(allowed) : request.caller().is_operator() ? "operator" : "user";
}

const Origin kLocal{"head", false};
const Origin kRemote{"gpu1", true};

TEST(Access, OnlyTheLeadersOwnSocketIsBelievedAboutOperators) {
  EXPECT_EQ(verdict({}, kLocal, cancel_request(1), 0), "operator");
  EXPECT_EQ(verdict({}, kRemote, cancel_request(1), 7), "user");
  EXPECT_TRUE(contains(verdict({}, kRemote, order_for(HostOrder::DRAIN, {"gpu1"}), 7), "only an operator"));
}

TEST(Access, OperatorsAreNamedAsUsersOrGroupsAndMayBeTiedToHosts) {
  Config config{.operators = {"u7", "@even"}};
  EXPECT_EQ(verdict(config, kRemote, cancel_request(1), 7), "operator");
  EXPECT_EQ(verdict(config, kRemote, cancel_request(1), 8), "operator");
  EXPECT_EQ(verdict(config, kRemote, cancel_request(1), 9), "user");
  config.operator_hosts = {"login"};
  EXPECT_EQ(verdict(config, kRemote, cancel_request(1), 7), "user");
  EXPECT_EQ(verdict(config, {"login", true}, cancel_request(1), 7), "operator");
}

TEST(Access, RemoteRootMayLookAndTendItsOwnHostAndNoMore) {
  EXPECT_EQ(verdict({}, kRemote, order_for(HostOrder::LOOK, {"gpu2"}), 0), "user");
  EXPECT_EQ(verdict({}, kRemote, order_for(HostOrder::DRAIN, {"gpu1"}), 0), "operator");
  for (const proto::Request& request :
       {order_for(HostOrder::DRAIN, {"gpu1", "gpu2"}), order_for(HostOrder::DRAIN, {}),
        order_for(HostOrder::FENCE, {"gpu1"})}) {
    EXPECT_TRUE(contains(verdict({}, kRemote, request, 0), "only an operator"));
  }
  proto::Request stream;
  stream.mutable_open_stream()->set_job(1);
  for (const proto::Request& request :
       {submit_request(job_of(1)), cancel_request(1), apply_request(""), stream})
    EXPECT_TRUE(contains(verdict({}, kRemote, request, 0), "not trusted"));
  EXPECT_TRUE(contains(verdict({.operators = {"u0"}}, kRemote, submit_request(job_of(1)), 0), "not trusted"));
  EXPECT_EQ(verdict({.allow_remote_root = true}, kRemote, submit_request(job_of(1)), 0), "user");
}

TEST(Access, TheIdThatWouldLeaveAJobAsRootIsRefused) {
  EXPECT_TRUE(contains(verdict({}, kRemote, submit_request(job_of(1)), UINT32_MAX), "not a valid"));
}

TEST(Access, AHostAdoptsOnlyItsOwnProcesses) {
  proto::JobSpec spec = job_of(1);
  spec.mutable_adoption()->set_pid(1);
  spec.set_host("gpu2");
  EXPECT_TRUE(contains(verdict({}, kRemote, submit_request(spec), 7), "only its own"));
  spec.set_host("gpu1");
  EXPECT_EQ(verdict({}, kRemote, submit_request(spec), 7), "user");
}

}  // namespace
}  // namespace gpurota::leader
