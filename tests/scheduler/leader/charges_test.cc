// Each GPU-second is charged once, whatever becomes of the leader.
#include <random>
#include <set>

#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;

constexpr const char* kTwo = "accounts.a.share = 3\naccounts.b.share = 1\n";

TEST(Charges, AJobThatEndedWhileTheLeaderWasAwayPaysOnlyForWhatItHeld) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(30, 10));
  cluster.kill_leader();
  cluster.run_for(500);
  cluster.restart();
  EXPECT_NEAR(cluster.share("default").used(), 30, 0.01);
  EXPECT_NEAR(cluster.history().at(job).charged_gpu_seconds(), 30, 0.01);
  EXPECT_NEAR(cluster.show(job).ended(), cluster.now.wall - 470, 0.01);
}

TEST(Charges, ClockStepsAndRebootsChangeNothing) {
  for (const double step : {-30 * 86400.0, -3600.0, 3600.0, 30 * 86400.0}) {
    TestCluster cluster;
    cluster.submit(job_of(30, 20));
    cluster.submit(job_of(30, 20));
    cluster.run_for(10);
    cluster.now.wall += step;
    cluster.run_for(5);
    cluster.now.wall += step;
    cluster.restart();
    cluster.run_for(50);
    EXPECT_NEAR(cluster.show(1).stints(0).held_s(), 20, 0.01) << step;
    EXPECT_NEAR(cluster.share("default").used(), 60, 0.01) << step;
    cluster.options.boot = "boot2";
    cluster.now = {Seconds(5), cluster.now.wall - 86400};
    cluster.restart();
    EXPECT_NEAR(cluster.share("default").used(), 60, 0.01) << step;
  }
}

TEST(Charges, WhatWasOwedSurvivesARestartAndUsageLeavesWithTheLookback) {
  TestCluster cluster(1, 4, std::string("lookback = '1h'\n") + kTwo);
  cluster.submit(job_of(600, 60, "b"));
  cluster.run_for(700);
  cluster.restart();
  EXPECT_NEAR(cluster.share("b").owed(), 600, 1);
  EXPECT_NEAR(cluster.share("b").delivered(), 600, 1);
  cluster.run_for(3700);
  EXPECT_NEAR(cluster.share("b").used(), 0, 0.01);
  EXPECT_NEAR(cluster.history().at(1).charged_gpu_seconds(), 600, 0.01);
}

TEST(Charges, GoByGpuTypeAndSpareUnallocatedJobs) {
  TestCluster cluster(1, 1, std::string("charge_rates.a100 = 0.5\n") + kTwo);
  cluster.add_host(1, "a100");
  proto::JobSpec spec = job_of(40, 10, "a");
  spec.set_gpu_type("A100");
  cluster.submit(spec);
  cluster.submit(job_of(40, 0, "a"));
  cluster.run_for(50);
  EXPECT_NEAR(cluster.share("a").used(), 20, 0.01);
  EXPECT_NEAR(cluster.history().at(1).charged_gpu_seconds(), 20, 0.01);
  EXPECT_NEAR(cluster.history().at(2).gpu_seconds(), 40, 0.01);
  EXPECT_EQ(cluster.history().at(2).charged_gpu_seconds(), 0);
}

TEST(Charges, ANewRateRevaluesWhatWasOwedAlongWithWhatWasUsed) {
  TestCluster cluster(0, 1, std::string("charge_rates.a100 = 4\n") + kTwo);
  cluster.add_host(1, "a100");
  cluster.submit(job_of(40, 10, "a"));
  cluster.run_for(50);
  const auto before = cluster.share("a");
  ASSERT_GT(before.owed(), 0);
  ASSERT_TRUE(cluster.ask(apply_request(std::string("revision = 1\ncharge_rates.a100 = 1\n") + kTwo), 0)
                  .has_budgets());
  EXPECT_NEAR(cluster.share("a").used(), before.used() / 4, 0.1);
  EXPECT_NEAR(cluster.share("a").owed(), before.owed() / 4, 0.1);
}

TEST(Charges, StopAtACapOnceTheWindowHasEnded) {
  TestCluster cluster(1, 1, "accounts.a = {share = 1, cap_gpu_hours = 0.01}");
  const uint64_t job = cluster.submit(job_of(200, 60));
  cluster.run_for(50);
  EXPECT_TRUE(cluster.show(job).allocated());
  cluster.run_for(50);
  cluster.restart();
  EXPECT_FALSE(cluster.show(job).allocated());
  EXPECT_NEAR(cluster.share("a").used(), 60, 0.1);
  EXPECT_TRUE(contains(cluster.ask(submit_request(job_of(1, 1))).submitted().notes(0), "at a cap"));
  cluster.run_for(200);
  EXPECT_NEAR(cluster.history().at(job).charged_gpu_seconds(), 60, 0.1);
  EXPECT_NEAR(cluster.history().at(job).gpu_seconds(), 200, 0.01);
}

TEST(Charges, SwitchingCostsAreMeasured) {
  TestCluster cluster;
  cluster.agents[0].start_cost = 0.25;
  cluster.agents[0].stop_cost = 0.5;
  const uint64_t job = cluster.submit(job_of(100, 10));
  cluster.run_for(5);
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.ask(cancel_request(job));
  EXPECT_NEAR(cluster.history().at(job).resume_s(), 0.25, 0.001);
  EXPECT_NEAR(cluster.history().at(job).suspend_s(), 0.5, 0.001);
}

TEST(Charges, CancellingAllStillClosesAndChargesStintsWhenHostsReturn) {
  TestCluster cluster;
  cluster.submit(job_of(100, 50));
  cluster.submit(job_of(100, 50));
  cluster.run_for(20);
  cluster.kill_leader();
  cluster.start_leader();
  cluster.service->cancel_all(cluster.now);
  cluster.flush();
  cluster.restart();
  cluster.run_for(100);
  const auto history = cluster.history();
  EXPECT_EQ(history.at(1).job().stints(0).ended_by(), proto::ENDED_BY_CANCEL);
  EXPECT_NEAR(history.at(1).charged_gpu_seconds(), 20, 0.01);
  EXPECT_EQ(history.at(2).job().state(), proto::STATE_CANCELLED);
  EXPECT_EQ(cluster.agents[0].starts_tried, 1);
}

/// Moves single messages in a random order, with a crash, a lost connection or a clock step possible between
/// any two, while users submit, suspend, resume and cancel.
class Storm {
 public:
  explicit Storm(unsigned seed) : random_(seed) {}

  void step() {
    FakeAgent& agent = cluster.agents[pick(cluster.agents.size())];
    const size_t roll = pick(100);
    if (roll < 30) {
      for (size_t count = pick(4); count > 0; --count) cluster.deliver(agent);
    } else if (roll < 50) {
      cluster.flush();
    } else if (roll < 70) {
      agent.work(cluster.now);
    } else if (roll < 80) {
      cluster.skip(static_cast<double>(pick(3000)) / 1000);
    } else if (roll < 91) {
      request();
    } else {
      upset(agent);
    }
    expect_no_job_twice();
  }

  /// Repeats each submission, as a client would that had no answer. Returns the jobs.
  std::set<uint64_t> calm_down() {
    for (FakeAgent& agent : cluster.agents) {
      agent.busy = false;
      agent.refusals.clear();
      if (agent.connection == 0) cluster.connect(agent);
    }
    cluster.settle();
    std::set<uint64_t> jobs;
    for (const auto& [ticket, request] : submissions_) {
      const uint64_t job = cluster.ask(request).submitted().job().id();
      if (cluster.answers.contains(ticket)) {
        EXPECT_EQ(cluster.answers.at(ticket).submitted().job().id(), job);
      }
      EXPECT_TRUE(jobs.insert(job).second);
      cluster.ask(resume_request(job));
    }
    cluster.run_for(900);
    return jobs;
  }

  TestCluster cluster{2, 2, kTwo};

 private:
  size_t pick(size_t count) { return random_() % count; }

  void request() {
    const uint64_t job = 1 + pick(submissions_.size() + 1);
    const size_t roll = pick(10);
    if (roll < 3) {
      proto::JobSpec spec =
          job_of(static_cast<double>(3 + pick(30)), static_cast<double>(pick(3)), pick(2) == 0 ? "a" : "b");
      spec.set_gpus(1 + pick(2));
      if (pick(3) == 0) spec.set_on_preempt(proto::ON_PREEMPT_REQUEUE);
      const proto::Request made = submit_request(spec, std::to_string(submissions_.size()));
      submissions_.emplace_back(cluster.send(made), made);
    } else if (roll < 6) {
      cluster.send(suspend_request(job, static_cast<proto::JobState>(proto::STATE_PAUSED + pick(3))));
    } else {
      cluster.send(roll < 9 ? resume_request(job) : cancel_request(job));
    }
  }

  void upset(FakeAgent& agent) {
    const size_t roll = pick(12);
    if (roll == 0) cluster.restart();
    if (roll == 1) cluster.disconnect(agent);
    if (roll == 2 || agent.connection == 0) {
      if (roll != 1) cluster.connect(agent);
    }
    if (roll == 3) cluster.now.wall += static_cast<double>(pick(2000000)) - 1000000;
    if (roll == 4 || roll == 5) agent.report_all(cluster.now);
    if (roll == 6 || roll == 7) agent.busy = pick(3) == 0;
    if (roll == 8) agent.refusals[static_cast<proto::Goal>(proto::GOAL_RUN + pick(5))].set_message("no");
    if (roll == 9 || roll == 10) agent.refusals.clear();
    if (roll != 11) return;
    for (const auto& [job, record] : agent.records) {
      if (record.report.holds_gpus()) return agent.fault(job, cluster.now);
    }
  }

  void expect_no_job_twice() {
    std::set<uint64_t> alive;
    for (const FakeAgent& agent : cluster.agents) {
      for (const auto& [job, record] : agent.records) {
        if (record.report.state() == proto::STATE_PENDING) continue;
        EXPECT_TRUE(alive.insert(job).second) << "job " << job << " is on two hosts";
      }
    }
  }

  std::mt19937 random_;
  std::vector<std::pair<uint64_t, proto::Request>> submissions_;
};

void expect_exact_accounts(TestCluster& cluster, const std::set<uint64_t>& jobs) {
  const auto history = cluster.history();
  EXPECT_EQ(history.size(), jobs.size());
  double charged = 0;
  for (const uint64_t job : jobs) {
    ASSERT_TRUE(history.contains(job)) << "job " << job << ": " << cluster.why(job).reason();
    double held = 0;
    double allocated = 0;
    for (FakeAgent& agent : cluster.agents) {
      held += agent.gpu_seconds[job];
      allocated += agent.allocated_gpu_seconds[job];
    }
    EXPECT_NEAR(history.at(job).gpu_seconds(), held, 1e-4) << "job " << job;
    EXPECT_NEAR(history.at(job).charged_gpu_seconds(), allocated, 1e-4) << "job " << job;
    charged += allocated;
  }
  for (const FakeAgent& agent : cluster.agents) EXPECT_TRUE(agent.records.empty());
  cluster.restart();
  EXPECT_NEAR(cluster.share("a").used() + cluster.share("b").used(), charged, 0.01);
}

TEST(Charges, EveryJobEndsAndEveryGpuSecondIsChargedOnceThroughAnyStorm) {
  const unsigned first = 20 * ::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle);
  for (unsigned seed = first; seed < first + 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Storm storm(seed);
    for (int step = 0; step < 800; ++step) storm.step();
    expect_exact_accounts(storm.cluster, storm.calm_down());
  }
}

}  // namespace
}  // namespace gpurota::leader
