#include <algorithm>
#include <map>

#include "scheduler/replay/score.h"
#include "tests/support/testing.h"

namespace gpurota::replay {
namespace {

using policy::Order;
using test::contains;
using test::error_of;
using test::must;

const std::string kHeader =
    "job,submit_s,account,user,class,gpus,min_runtime_s,duration_s,suspend_s,resume_s\n";

Scenario example() { return must(load_scenario(GPUROTA_SOURCE_DIR "/examples/small-lab")); }

/// A scenario of two accounts on one GPU, with any of its files replaced.
Result<Scenario> load_with(const std::map<std::string, std::string>& changed) {
  std::map<std::string, std::string> files = changed;
  files.emplace("scenario.toml", "hosts = 1\ngpus_per_host = 1\nduration_s = 1000\n");
  files.emplace("budgets.toml", "[accounts.a]\nshare = 1\n[accounts.b]\nshare = 1\n");
  files.emplace("jobs.csv", kHeader);
  const TempDirectory directory = test::scratch();
  for (const auto& [name, text] : files) must(replace_file(directory.path() + "/" + name, text));
  return load_scenario(directory.path());
}

TEST(Trace, ReadsTheSameHoweverItWasSaved) {
  const std::string saved[] = {
      kHeader + "7,1.5,a,u1,debug,1,900,30,20,10\n8,2,b,u2,batch,1,0,40,20,10\n",
      "\xEF\xBB\xBF" + kHeader +
          "8,2,B,u2,Batch,1,0,40,20,10\r\n\r\n,,,,,\r\n7,1.5,A,u1,DEBUG,1.0,900,30,20,10",
      "Our jobs;;\r\rJob;Submit S;ACCOUNT;User;Class;GPUs;Min_Runtime_s;Duration_s;Suspend_s;Resume_s;Note\r"
      "7;1,5;a;u1;debug;1;900;30;20;10;\"two\rlines; \"\"quoted\"\"\"\r 8 ; 2;\"b\";u2;batch;1;0;40;20;10;\r",
      "user\tjob\tsubmit_s\taccount\tclass\tgpus\tmin_runtime_s\tduration_s\tsuspend_s\tresume_s\n"
      "u1\t7\t1.5\ta\tdebug\t1\t900\t30\t20\t10\nu2\t8\t2\tb\tbatch\t1\t0\t40\t20\t10\n"};
  for (const std::string& text : saved) {
    const Scenario scenario = must(load_with({{"jobs.csv", text}}));
    EXPECT_EQ(stints_csv(scenario, run_replay(scenario, Order::kFair)),
              "job,gpus,acquired_s,began_s,stopped_s,released_s,end\n"
              "7,0,1.5,1.5,31.5,31.5,finished\n8,0,31.5,31.5,71.5,71.5,finished\n")
        << text;
  }
}

TEST(Trace, AWrongRowIsRefusedWithFileLineAndCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"2,soon,a,u1,batch,1,0,1,1,1", "submit_s is 'soon'"},
      {"2,nan,a,u1,batch,1,0,1,1,1", "submit_s is 'nan'"},
      {"2,0,a,u1,batch,0,0,1,1,1", "gpus is 0, but must be from 1"},
      {"2,0,a,u1,batch,1.5,0,1,1,1", "gpus is 1.5, but must be a whole number"},
      {"2,0,a,u1,batch,2,0,1,1,1", "job 2 asks for 2 GPUs, but the cluster has 1"},
      {"2,0,a,u1,batch,1,28801,1,1,1", "min_runtime_s is 28801"},
      {"2,0,a,u1,urgent,1,0,1,1,1", "class is 'urgent'"},
      {"2,0,c,u1,batch,1,0,1,1,1", "the account c is not in budgets.toml"},
      {"2,0,a,u1,batch,1,0,1,1", "resume_s is empty"},
      {"2,0,a,u1,batch,1,0,1,000,1,1", "the row has 11 cells"},
      {"2,0,\"a,u1,batch,1,0,1,1,1", "a quote is never closed"},
      {"1,0,a,u1,batch,1,0,1,1,1", "job 1 is on line 2 too"}};
  const std::string above = kHeader + "1,0,a,u1,batch,1,0,1,1,1\r\n\n";
  for (const auto& [row, cause] : cases) {
    EXPECT_TRUE(contains(error_of(load_with({{"jobs.csv", above + row}})), "jobs.csv:4: " + cause));
  }
  EXPECT_TRUE(contains(error_of(load_with({{"jobs.csv", "job,submit_s\n"}})),
                       "jobs.csv:1: there is no column account"));
  EXPECT_TRUE(contains(error_of(load_with({{"jobs.csv", ""}})), "jobs.csv:1: no header"));
}

TEST(Trace, APointThatMayGroupThousandsIsNotGuessedAt) {
  std::string text = kHeader + "1,0,a,u1,batch,1,0,28.800,1,1\n";
  std::replace(text.begin(), text.end(), ',', ';');
  EXPECT_TRUE(contains(error_of(load_with({{"jobs.csv", text}})), "jobs.csv:2: duration_s is 28.800"));
  text += "2;0.5;a;u1;batch;1;0;1;1;1\n";
  EXPECT_EQ(must(load_with({{"jobs.csv", text}})).jobs.at(0).duration, Seconds(28.8));
}

TEST(Scenario, WrongSettingsAreRefused) {
  const auto error = [](const std::string& text) { return error_of(load_with({{"scenario.toml", text}})); };
  EXPECT_TRUE(contains(error("hosts = 1\nnodes = 2\n"), "scenario.toml:2: unknown key 'nodes'"));
  EXPECT_TRUE(contains(error("\nhosts = 0\n"), "scenario.toml:2: hosts must be"));
  EXPECT_TRUE(contains(error("hosts = 1\ngpus_per_host = 8\n"), "duration_s is missing"));
  EXPECT_TRUE(contains(error("version = 2\nracks = 1\n"), "its version is 2"));
}

TEST(Replay, APreemptedJobPaysBothCostsAndTheScoreCountsThem) {
  const Scenario scenario = must(
      load_with({{"jobs.csv", kHeader + "1,0,a,u1,batch,1,0,5000,20,10\n2,100,b,u2,batch,1,60,80,20,10\n"}}));
  const std::vector<Stint> stints = run_replay(scenario, Order::kFair);
  EXPECT_EQ(stints_csv(scenario, stints),
            "job,gpus,acquired_s,began_s,stopped_s,released_s,end\n1,0,0,0,100,120,preempted\n"
            "2,0,120,120,200,200,finished\n1,0,200,210,1000,1000,horizon\n");
  const Score score = score_of(scenario, stints);
  EXPECT_DOUBLE_EQ(score.occupancy, 1);
  EXPECT_DOUBLE_EQ(score.goodput, 0.97);
  EXPECT_EQ(score.waits.p50, Seconds(20));
  EXPECT_DOUBLE_EQ(score.accounts.at(1).owed, 50);
}

TEST(Replay, ADurationInfluencesNothingBeforeItsJobEnds) {
  for (const Order order : {Order::kFair, Order::kPriority, Order::kFairTree}) {
    const Scenario scenario = example();
    const policy::Time cut = scenario.horizon / 2;
    const std::vector<Stint> original = run_replay(scenario, order);
    std::vector<bool> ended(scenario.jobs.size());
    for (const Stint& stint : original)
      ended[stint.job] = stint.ending == Ending::kFinished && stint.stopped <= cut;
    Scenario changed = scenario;
    for (size_t job = 0; job < ended.size(); ++job) {
      if (!ended[job]) changed.jobs[job].duration += Seconds(1 + job * 7919 % 100000);
    }
    const auto until_cut = [&](std::vector<Stint> stints) {
      std::erase_if(stints, [&](const Stint& stint) { return stint.acquired > cut; });
      for (Stint& stint : stints) {
        if (stint.stopped > cut) stint = {stint.job, stint.gpus, stint.acquired, stint.began};
      }
      return stints;
    };
    const std::vector<Stint> other = run_replay(changed, order);
    ASSERT_GT(until_cut(original).size(), 100U);
    EXPECT_TRUE(until_cut(original) == until_cut(other));
    EXPECT_FALSE(original == other);
  }
}

TEST(Replay, TheFairPolicyDeliversWhatIsOwedOnTheExample) {
  const Scenario scenario = example();
  const Score fair = score_of(scenario, run_replay(scenario, Order::kFair));
  EXPECT_GT(fair.delivered, 0.97);
  EXPECT_GT(fair.worst_account, score_of(scenario, run_replay(scenario, Order::kPriority)).worst_account);
}

TEST(History, IsReplayedOverItsOwnPeriodUnderOtherBudgets) {
  const TempDirectory directory = test::scratch();
  const std::string history = directory.path() + "/history.csv";
  const std::string budgets = directory.path() + "/budgets.toml";
  must(replace_file(
      history,
      "job,submit_s,account,user,class,gpus,min_runtime_s,duration_s,suspend_s,resume_s,name,began_s,"
      "ended_s,gpu_seconds\n"
      "1,1800000000.5,a,u1,batch,1,10,1000,0,0,\"x, y\",1800000000.5,1800001000.5,1000\n"
      "2,1800000000.5,b,u2,batch,1,10,1000,0,0,,1800001000.5,1800002000.5,1000\n"
      "3,1800000001,gone,u3,batch,1,10,5,0,0,,1800001500,1800001505,5\n"
      "4,1800000002,b,u2,batch,1,10,0,0,0,never ran,,1800000003,0\n"));
  must(replace_file(budgets, "[accounts.a]\nshare = 1\n[accounts.b]\nshare = 9\n"));
  const Scenario scenario = must(load_history(history, budgets, 1, 1));
  EXPECT_EQ(scenario.horizon - scenario.start, Seconds(2000));
  const Score score = score_of(scenario, run_replay(scenario, Order::kFair));
  ASSERT_EQ(score.accounts.size(), 3U);
  EXPECT_EQ(score.accounts[1].jobs, 1);
  EXPECT_EQ(score.accounts[1].recorded.waits.p50, Seconds(1000));
  EXPECT_EQ(score.accounts[1].replayed.waits.p50, Seconds(0));
  EXPECT_EQ(score.accounts[2].owed, 0);
}

}  // namespace
}  // namespace gpurota::replay
