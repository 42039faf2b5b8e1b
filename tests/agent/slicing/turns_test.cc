// The rules of turns, under a clock of the test's own.
#include "agent/slicing/turns.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

namespace gpurota::agent {
namespace {

using Phase = Turns::Phase;

constexpr Seconds kStep{0.0005};

struct Model {
  Seat seat;
  /// How long its work runs on after its gate closes.
  Seconds overrun{};
  std::function<bool(Seconds)> wants = [](Seconds) { return true; };

  Seconds done_at{};
  Seconds held{};
  Seconds waited{};
  Seconds longest_wait{};
  int turns = 0;
};

Model batch(uint64_t job, unsigned weight, Seconds overrun = {}, std::vector<std::string> gpus = {"a"}) {
  return {{job, std::move(gpus), true, weight}, overrun};
}

class Rules : public ::testing::Test {
 protected:
  void add(const Model& model) {
    jobs_[model.seat.job] = model;
    turns_.seat(now_, model.seat, Phase::kOut);
  }

  /// Starts the count afresh.
  void run(double seconds) {
    for (auto& [job, model] : jobs_) {
      model.held = model.longest_wait = {};
      model.turns = 0;
    }
    length_ = Seconds(seconds);
    for (const Seconds end = now_ + length_; now_ < end && !HasFailure(); now_ += kStep) step();
  }

  double percent(uint64_t job) { return 100 * jobs_.at(job).held / length_; }

  Turns turns_{SlicerSettings{}};
  std::map<uint64_t, Model> jobs_;
  Seconds now_{1000};

 private:
  void step() {
    for (auto& [job, model] : jobs_) {
      const bool open = turns_.find(job)->phase == Phase::kOpen;
      const bool wants = model.wants(now_);
      if (open && wants) model.done_at = now_ + model.overrun;
      turns_.observe(now_, job, {!open && wants, open && wants, now_ >= model.done_at});
    }
    turns_.decide(now_);
    std::set<std::string> taken;
    for (auto& [job, model] : jobs_) {
      const Turns::Tenant& tenant = *turns_.find(job);
      model.turns += tenant.holds() && model.waited > Seconds{} ? 1 : 0;
      model.waited = tenant.waits() ? model.waited + kStep : Seconds{};
      model.longest_wait = std::max(model.longest_wait, model.waited);
      if (!tenant.holds()) continue;
      model.held += kStep;
      for (const std::string& gpu : model.seat.gpus)
        ASSERT_TRUE(taken.insert(gpu).second) << "two jobs hold " << gpu;
    }
  }

  Seconds length_{};
};

TEST_F(Rules, AJobAloneKeepsItsGpuAndNeedsNoTimer) {
  add(batch(1, 10));
  add(batch(2, 10, {}, {"b"}));
  run(1);
  EXPECT_NEAR(percent(1), 100, 0.2);
  EXPECT_FALSE(turns_.decide(now_));
}

TEST_F(Rules, EqualJobsHaveASliceEach) {
  add(batch(1, 20));
  add(batch(2, 20));
  run(10);
  EXPECT_NEAR(percent(1), 50, 1);
  EXPECT_NEAR(jobs_[1].turns, 50, 2);
}

TEST_F(Rules, OverrunIsChargedToTheJobThatCausedIt) {
  for (const double overrun : {0.0, 0.03, 0.3, 1.5}) {
    turns_ = Turns({});
    add(batch(1, 30, Seconds(overrun)));
    add(batch(2, 70));
    run(overrun < 1 ? 30 : 100);
    EXPECT_NEAR(percent(1), 30, 1.5) << overrun;
    EXPECT_NEAR(percent(2), 70, 1.5) << overrun;
  }
}

TEST_F(Rules, ADebtIsNotForgivenByPretendingToBeIdle) {
  Model liar = batch(1, 30, Seconds(2));
  liar.wants = [](Seconds now) { return std::fmod(now.count(), 0.5) < 0.4; };
  add(liar);
  add(batch(2, 70));
  run(60);
  EXPECT_LT(percent(1), 31);
}

TEST_F(Rules, TimeThatNobodyElseWantedIsFreeAndTimeAsleepEarnsNothing) {
  add(batch(1, 50));
  Model late = batch(2, 50);
  late.wants = [start = now_](Seconds now) { return now > start + Seconds(5); };
  add(late);
  run(5);
  EXPECT_NEAR(percent(1), 100, 0.2);
  run(2);
  EXPECT_NEAR(percent(1), 50, 3);
  EXPECT_LT(jobs_[1].longest_wait, Seconds(0.11));
}

TEST_F(Rules, AServeJobWaitsOnlyForQueuedWorkAndLeavesTheRest) {
  add(batch(1, 70, Seconds(0.002)));
  Model server = batch(2, 30);
  server.seat.serve = true;
  server.wants = [](Seconds now) { return std::fmod(now.count(), 0.05) < 0.01; };
  add(server);
  run(10);
  EXPECT_LE(jobs_[2].longest_wait, Seconds(0.0025));
  EXPECT_GT(percent(1), 80);
}

TEST_F(Rules, AServeJobGetsItsWeightAndNoMoreWhileOthersWantTheGpu) {
  add(batch(1, 10));
  add(batch(2, 30));
  Model server = batch(3, 20, Seconds(0.004));
  server.seat.serve = true;
  add(server);
  run(1);
  run(20);
  EXPECT_NEAR(percent(3), 20, 1);
  EXPECT_NEAR(percent(1), 20, 1);
  EXPECT_NEAR(percent(2), 60, 1);
}

TEST_F(Rules, AGpuThatAWaiterCannotUseYetGoesToOthers) {
  add(batch(1, 30, {}, {"a", "b"}));
  add(batch(2, 70, {}, {"a"}));
  add(batch(3, 20, {}, {"b"}));
  run(20);
  EXPECT_NEAR(percent(1), 30, 2);
  EXPECT_NEAR(percent(2), 70, 2);
  EXPECT_NEAR(percent(3), 70, 2);
}

TEST_F(Rules, EveryJobGetsItsWeightWhateverItsGpusHaveInCommon) {
  std::mt19937 random(7);
  for (int round = 0; round < 10; ++round) {
    turns_ = Turns({});
    jobs_.clear();
    unsigned left[4] = {100, 100, 100, 100};
    for (uint64_t job = 1; job <= 6; ++job) {
      const unsigned first = random() % 4;
      const unsigned last = std::min<unsigned>(3, first + random() % 2);
      const unsigned weight = std::min({10 + static_cast<unsigned>(random() % 40), left[first], left[last]});
      if (weight < 10) continue;
      Model model = batch(job, weight, Seconds(0.001) * (random() % 10), {});
      for (unsigned gpu = first; gpu <= last; ++gpu) {
        left[gpu] -= weight;
        model.seat.gpus.push_back(std::to_string(gpu));
      }
      add(model);
    }
    run(10);
    for (const auto& [job, model] : jobs_)
      EXPECT_GT(percent(job), model.seat.weight - 4.0) << round << " " << job;
  }
}

TEST_F(Rules, AJobThatNeverDrainsIsRetriedThenLeftBehindThenReported) {
  add(batch(1, 50, Seconds(1e9)));
  add(batch(2, 50));
  run(0.2);
  std::set<Phase> seen;
  for (int count = 0; count < 400; ++count) {
    run(kStep.count());
    seen.insert(turns_.find(1)->phase);
  }
  EXPECT_EQ(seen, (std::set{Phase::kDraining, Phase::kRetrying}));
  run(15);
  EXPECT_FALSE(turns_.find(1)->offence()) << "once may be an accident";
  run(25);
  EXPECT_TRUE(turns_.find(1)->offence());
  run(10);
  EXPECT_LT(jobs_[2].longest_wait, Seconds(0.3));
  EXPECT_GE(percent(2), 49);
}

TEST_F(Rules, OfTwoGatesThatAreFoundOpenOneIsClosed) {
  turns_.seat(now_, batch(1, 50).seat, Phase::kOpen);
  turns_.seat(now_, batch(2, 50).seat, Phase::kOpen);
  turns_.decide(now_);
  EXPECT_TRUE(turns_.find(1)->is_open());
  EXPECT_FALSE(turns_.find(2)->is_open());
}

}  // namespace
}  // namespace gpurota::agent
