// Jobs that are submitted as groups of replicas.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "proto/names.h"
#include "scheduler/leader/admission/group_admission.h"
#include "scheduler/leader/connections/access.h"
#include "scheduler/leader/planning/spares.h"
#include "tests/scheduler/leader/domains.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;
using Names = std::vector<std::string>;

struct Group {
  std::string name;
  int replicas = 1;
  int gpus = 1;
  std::string type;
};

proto::Request file_of(const std::vector<Group>& groups, const proto::JobSpec& spec = job_of(1e4, 600)) {
  proto::Request request;
  request.mutable_submit_groups();
  for (const Group& group : groups) {
    proto::SubmitGroups::Group& added = *request.mutable_submit_groups()->add_groups();
    added.set_name(group.name);
    added.set_replicas(group.replicas);
    *added.mutable_spec() = spec;
    added.mutable_spec()->set_gpus(group.gpus);
    added.mutable_spec()->set_gpu_type(group.type);
  }
  return request;
}

uint64_t submit(TestCluster& cluster, const proto::Request& file) {
  const proto::Response response = cluster.ask(file);
  EXPECT_TRUE(response.has_submitted()) << refusal_of(response);
  return response.submitted().job().id();
}

/// Where each replica runs; `-` for one that does not.
Names places(TestCluster& cluster, uint64_t job) {
  Names hosts;
  const proto::JobView whole = cluster.show(job);
  for (const proto::JobView& replica : whole.replicas())
    hosts.push_back(replica.state() == proto::STATE_RUNNING ? replica.host() : "-");
  return hosts;
}

std::string variable(const FakeAgent& agent, uint64_t job, const std::string& name) {
  std::string values;
  for (const std::string& entry : agent.records.at(job).order.spec().environment()) {
    if (entry.starts_with(name + "=")) values += entry.substr(name.size() + 1);
  }
  return values;
}

TEST(Groups, EachReplicaGetsItsOwnGpusAndLearnsWhereTheOthersAre) {
  TestCluster cluster(1, 2);
  cluster.add_host(4, "a100");
  proto::JobSpec spec = job_of(100, 60);
  spec.add_environment("GPUROTA_GROUP=inherited");
  const uint64_t job = submit(cluster, file_of({{"decode", 2, 2}, {"pre-fill", 2, 1, "a100"}}, spec));
  EXPECT_EQ(places(cluster, job), (Names{"host0", "host1", "host1", "host1"}));
  const FakeAgent& second = cluster.agents[1];
  EXPECT_EQ(variable(second, 3, "GPUROTA_GROUP"), "decode");
  EXPECT_EQ(variable(second, 3, "GPUROTA_REPLICA"), "1");
  EXPECT_EQ(variable(second, 3, "GPUROTA_REPLICAS"), "2");
  EXPECT_EQ(variable(second, 3, "GPUROTA_PARENT_JOB_ID"), "1");
  EXPECT_EQ(variable(second, 3, "GPUROTA_PORT"), "29603");
  EXPECT_EQ(variable(second, 3, "GPUROTA_PEERS"), "host0.example:29602,host1.example:29603");
  EXPECT_EQ(variable(cluster.agents[0], 2, "GPUROTA_PEERS_PRE_FILL"),
            "host1.example:29604,host1.example:29605");
  EXPECT_EQ(cluster.show(3).spec().output(), "/home/u/gpurota-1.decode.1.out");

  proto::Request list;
  list.mutable_list_jobs();
  EXPECT_EQ(cluster.ask(list).jobs().jobs_size(), 1);
  cluster.run_for(101);
  EXPECT_EQ(cluster.state_of(job), "completed");
  const auto history = cluster.history();
  EXPECT_EQ(history.size(), 1);
  EXPECT_NEAR(history.at(job).charged_gpu_seconds(), 600, 1e-3);
  EXPECT_NEAR(history.at(job).job().gpu_time().held_s(), 100, 1e-3);
}

TEST(Groups, ReplicasMaySpanHostsAndShareOne) {
  TestCluster cluster(3, 2);
  const uint64_t job = submit(cluster, file_of({{"train", 2, 3}}));
  EXPECT_EQ(cluster.show(job).reason(), "2 replicas: 2 running");
  EXPECT_EQ(cluster.show(job + 2).stints(0).members_size(), 2);
}

TEST(Groups, ReplicasOnOneHostFitItsCpusTogether) {
  TestCluster cluster(2, 4);
  proto::JobSpec spec = job_of(100, 60);
  spec.set_cpus(5);
  EXPECT_TRUE(contains(refusal_of(cluster.ask(file_of({{"a", 3}}, spec))), "do not fit together"));
  EXPECT_EQ(places(cluster, submit(cluster, file_of({{"a", 2}}, spec))), (Names{"host0", "host1"}));
}

TEST(Groups, ServersThatShareGpusAreJoinedByOtherTenants) {
  TestCluster cluster(2, 1);
  proto::JobSpec spec = job_of(100, 60);
  spec.set_job_class(proto::CLASS_SERVE);
  spec.set_gpu_memory_bytes(gibibytes(1).count);
  EXPECT_EQ(places(cluster, submit(cluster, file_of({{"a", 2}}, spec))), (Names{"host0", "host1"}));
  EXPECT_EQ(cluster.state_of(cluster.submit(spec)), "running");
}

TEST(Groups, NobodyIsPreemptedAndNoneStartsUntilAllHaveRoom) {
  TestCluster cluster(3, 1);
  cluster.submit(job_of(100, 100), 2);
  const uint64_t filler = cluster.submit(job_of(1e4), 2);
  const uint64_t job = submit(cluster, file_of({{"a", 3}}));
  cluster.run_for(50);
  cluster.restart();
  cluster.run_for(49);
  EXPECT_EQ(places(cluster, job), (Names{"-", "-", "-"}));
  EXPECT_EQ(cluster.show(filler).stints(0).ended_by(), proto::ENDED_BY_NOTHING);
  EXPECT_TRUE(contains(cluster.why(job).reason(), "start together: it has a reservation for 3 GPUs"));
  EXPECT_TRUE(contains(cluster.why(job + 1).reason(), "with the rest of job 3"));
  cluster.run_for(2);
  const proto::JobView view = cluster.show(job);
  ASSERT_EQ(view.stints_size(), 3);
  EXPECT_EQ(view.stints(0).began(), view.stints(2).began());
}

TEST(Groups, WhatCouldNeverRunIsRefusedAndLeavesNothing) {
  TestCluster cluster(2, 4);
  const auto refusal = [&](const proto::Request& file) { return refusal_of(cluster.ask(file)); };
  EXPECT_TRUE(contains(refusal(file_of({{"a", 3, 3}})), "9 GPUs, but the cluster has 8"));
  EXPECT_TRUE(contains(refusal(file_of({{"a", 2, 3}, {"b", 1, 2}})), "do not fit together"));
  EXPECT_TRUE(contains(refusal(file_of({{"a"}, {"b", 1, 1, "b200"}})), "group 'b': the cluster has no GPU"));
  EXPECT_TRUE(contains(refusal(file_of({{"a-b"}, {"A_b"}})), "too like it"));
  EXPECT_TRUE(contains(refusal(file_of({{"../a"}})), "a group's name"));
  EXPECT_TRUE(contains(refusal(file_of({{"a", 0}})), "at least one replica"));
  EXPECT_TRUE(contains(refusal(file_of({{"a", 513}})), "the limit is 512"));
  EXPECT_TRUE(contains(refusal(file_of({})), "no groups"));
  proto::Request mixed = file_of({{"a"}, {"b"}});
  mixed.mutable_submit_groups()->mutable_groups(1)->mutable_spec()->set_min_runtime_s(0);
  EXPECT_TRUE(contains(refusal(mixed), "must be those of group 'a'"));
  EXPECT_EQ(cluster.submit(job_of(1)), 1);
}

TEST(Groups, TheQueueMustHaveRoomForTheWholeAndEveryReplica) {
  TestCluster cluster(1, 4);
  State& state = cluster.service->state(cluster.now);
  while (state.jobs.size() < 250000 - 3) state.jobs.try_emplace(state.jobs.end(), ++state.last_job_id);
  const auto admit = [&](int replicas) {
    return admit_groups(state, user(1), file_of({{"a", replicas}}).submit_groups());
  };
  EXPECT_TRUE(admit(2));
  EXPECT_TRUE(contains(test::error_of(admit(3)), "the queue is full"));
}

TEST(Groups, ARepeatedRequestMakesOneJobAndAPlainJobCannotJoinIt) {
  TestCluster cluster(1, 4);
  proto::Request file = file_of({{"a", 2}});
  file.mutable_submit_groups()->set_token("once");
  EXPECT_EQ(submit(cluster, file), submit(cluster, file));
  proto::JobSpec spec = job_of(1);
  spec.mutable_replica()->set_job(1);
  EXPECT_FALSE(cluster.show(cluster.submit(spec, 2)).spec().has_replica());
}

TEST(Groups, SameHoldsOverAllReplicasAndOverOneThatRestarts) {
  TestCluster cluster(5, 1);
  set_domains(cluster, "ababb");
  proto::JobSpec spec = job_of(1e4, 600);
  spec.set_same("domain");
  EXPECT_TRUE(contains(refusal_of(cluster.ask(file_of({{"a", 4}}, spec))), "the largest domain, b, has 3"));
  const uint64_t job = submit(cluster, file_of({{"a", 2}, {"b"}}, spec));
  EXPECT_EQ(places(cluster, job), (Names{"host1", "host3", "host4"}));
  cluster.power_off(cluster.agents[3]);
  cluster.order(HostOrder::FENCE, "host3");
  cluster.run_for(10);
  cluster.restart();
  cluster.run_for(2000);
  EXPECT_EQ(places(cluster, job), (Names{"host1", "-", "host4"}));
  EXPECT_EQ(cluster.show(job).stints_size(), 3) << "a replica displaced another";
  EXPECT_TRUE(contains(cluster.why(job).reason(), "1 pending, 2 running; 1.a.1: "));
}

TEST(Groups, OnlyTheReplicaThatLostItsHostRestartsOnASpareAheadOfTheQueue) {
  TestCluster cluster(5, 1);
  set_spare_counts(cluster.service->state(cluster.now), {.each = 1});
  cluster.flush();
  const uint64_t job = submit(cluster, file_of({{"a", 4}}));
  const uint64_t queued = cluster.submit(job_of(1e4, 600), 2);
  const uint64_t filler = cluster.submit(job_of(1e4), 3);
  EXPECT_EQ(cluster.show(filler).host(), "host4");
  cluster.power_off(cluster.agents[1]);
  cluster.order(HostOrder::FENCE, "host1");
  EXPECT_EQ(places(cluster, job), (Names{"host0", "host4", "host2", "host3"}));
  EXPECT_EQ(cluster.show(job).stints_size(), 5);
  EXPECT_EQ(cluster.state_of(queued), "pending");
  EXPECT_TRUE(contains(variable(cluster.agents[4], 3, "GPUROTA_PEERS"), ":29602,host4.example:29603,host2"));
}

TEST(Groups, AReplicaThatExitsIsRetriedAheadOfTheQueue) {
  TestCluster cluster(2, 1);
  proto::JobSpec spec = job_of(1e4, 600);
  spec.set_retries(1);
  const uint64_t job = submit(cluster, file_of({{"a", 2}}, spec));
  cluster.submit(job_of(1e4, 600), 2);
  cluster.agents[1].fail(job + 2, 3, cluster.now);
  cluster.run_for(2);
  EXPECT_EQ(places(cluster, job), (Names{"host0", "host1"}));
  EXPECT_EQ(cluster.show(job).retries_used(), 1);
}

TEST(Groups, AReplicaCannotRenewItsWindowForEverByExiting) {
  TestCluster cluster(1, 1);
  proto::JobSpec spec = job_of(1e5, 1000);
  spec.set_retries(100);
  const uint64_t job = submit(cluster, file_of({{"a"}}, spec));
  const uint64_t queued = cluster.submit(job_of(1e5, 1000), 2);
  for (int exits = 0; exits < 2; ++exits) {
    cluster.run_for(900);
    cluster.agents[0].fail(job + 1, 1, cluster.now);
    cluster.run_for(5);
  }
  EXPECT_EQ(cluster.state_of(queued), "running");
}

TEST(Groups, OnlyTheHardwaresFaultsPutAReplicaFirstAgainAndAgain) {
  for (const bool by_hardware : {false, true}) {
    TestCluster cluster(1, 1);
    const uint64_t job = submit(cluster, file_of({{"a"}}, job_of(1e5, 1000)));
    const uint64_t queued = cluster.submit(job_of(1e5, 1000), 2);
    for (int faults = 0; faults < 2; ++faults) {
      cluster.run_for(900);
      cluster.agents[0].records.at(job + 1).report.mutable_stints()->rbegin()->set_hardware_fault(
          by_hardware);
      cluster.agents[0].fault(job + 1, cluster.now);
      cluster.run_for(5);
    }
    EXPECT_EQ(cluster.state_of(queued), by_hardware ? "pending" : "running");
  }
}

TEST(Groups, TheOthersOutliveAFailureWhoseCodeIsThenTheWholes) {
  TestCluster cluster(3, 1);
  const uint64_t job = submit(cluster, file_of({{"a", 3}}, job_of(100)));
  cluster.ask(cancel_request(job + 1));
  cluster.agents[1].fail(job + 2, 7, cluster.now);
  cluster.run_for(50);
  EXPECT_EQ(cluster.state_of(job), "running");
  cluster.run_for(51);
  const proto::JobView view = cluster.show(job);
  EXPECT_EQ(view.state(), proto::STATE_FAILED);
  EXPECT_EQ(view.exit_code(), 7);
  EXPECT_EQ(view.reason(), "1.a.1: it exited with code 7");
}

TEST(Groups, SuspendResumeAndCancelReachEveryReplica) {
  TestCluster cluster(2, 1);
  cluster.equip();
  const uint64_t job = submit(cluster, file_of({{"a", 2}}));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(cancel_request(job), 2)), "belongs to"));
  const proto::JobView parked = cluster.ask(suspend_request(job, proto::STATE_PARKED)).job();
  EXPECT_EQ(parked.reason(), "2 replicas: 2 parked");
  EXPECT_TRUE(parked.held());
  cluster.ask(resume_request(job));
  EXPECT_EQ(places(cluster, job), (Names{"host0", "host1"}));
  const proto::JobView ended = cluster.ask(cancel_request(job)).job();
  EXPECT_EQ(ended.exit_code(), proto::kExitCancelled);
  EXPECT_EQ(ended.replicas(1).state(), proto::STATE_CANCELLED);
}

TEST(Groups, BeforeTheStartAHoldKeepsAllBackAndACancelledReplicaIsNotWaitedFor) {
  TestCluster cluster(2, 1);
  cluster.order(HostOrder::CORDON, "host1");
  const uint64_t job = submit(cluster, file_of({{"a", 2}}));
  EXPECT_TRUE(
      contains(refusal_of(cluster.ask(suspend_request(job + 1, proto::STATE_PARKED))), "suspend all"));
  EXPECT_TRUE(cluster.ask(suspend_request(job, proto::STATE_PARKED)).job().held());
  cluster.ask(cancel_request(job + 1));
  EXPECT_EQ(places(cluster, job), (Names{"-", "-"}));
  cluster.ask(resume_request(job));
  EXPECT_EQ(places(cluster, job), (Names{"-", "host0"}));
  cluster.run_for(1e4 + 1);
  EXPECT_EQ(cluster.state_of(job), "completed");
}

// The fake agents check that no GPU is given out twice, and the cluster that no job has two copies.
TEST(Groups, AmongOtherJobsAndRestartsEachStartsAtOnceAndEnds) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    const auto upto = [&](int most) { return 1 + static_cast<int>(random() % most); };
    TestCluster cluster(3, 4);
    cluster.equip();
    std::vector<uint64_t> jobs;
    for (int step = 0; step < 10; ++step) {
      proto::JobSpec spec = job_of(upto(100), upto(2) == 1 ? 0 : 30);
      spec.set_gpus(upto(3));
      cluster.submit(spec, upto(3));
      jobs.push_back(
          submit(cluster, file_of({{"a", upto(3), upto(2)}, {"b", 1, upto(5)}}, job_of(upto(40), 40))));
      if (upto(4) == 1) cluster.restart();
      cluster.run_for(upto(30));
    }
    cluster.run_for(3000);
    for (const uint64_t job : jobs) {
      const proto::JobView view = cluster.show(job);
      ASSERT_EQ(view.state(), proto::STATE_COMPLETED) << seed << ": " << cluster.why(job).reason();
      for (const proto::JobView& replica : view.replicas())
        EXPECT_EQ(replica.stints(0).began(), view.stints(0).began());
    }
  }
}

TEST(Groups, RootOnAnotherHostMayNotSubmitThemEvenAsAnOperator) {
  Config config;
  config.operators = {"root"};
  proto::Request file = file_of({{"a"}});
  file.mutable_caller()->set_name("root");
  Origin origin;
  origin.remote = true;
  origin.host = "host1";
  EXPECT_TRUE(contains(test::error_of(authorise(config, origin, file)), "is not trusted"));
}

}  // namespace
}  // namespace gpurota::leader
