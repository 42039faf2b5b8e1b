// Jobs on one GPU, judged by that GPU's record. Shares and times are for turns_test.cc and the benchmark.
#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "base/nvidia/cuda_abi.h"
#include "base/nvidia/nvml.h"
#include "tests/agent/slicing/tenants.h"

namespace gpurota::test {
namespace {

constexpr int kOutOfMemory = cuda::CUDA_ERROR_OUT_OF_MEMORY;
/// For what must not happen: a longer wait could only make the test stricter.
constexpr Seconds kAWhile{0.2};

using Slices = Tenants;

TEST_F(Slices, JobsTakeTurnsAndNeverOverlap) {
  flood(1);
  flood(2);
  flood(3);
  EXPECT_TRUE(take_turns(1, 2));
  EXPECT_TRUE(take_turns(2, 3));
  expect_no_overlap(1, 2);
  expect_no_overlap(2, 3);
  expect_no_overlap(1, 3);
}

TEST_F(Slices, EveryKindOfStreamHasItsQueueBounded) {
  seat({1});
  seat({2});
  for (const char* command : {"flood", "flood-legacy", "flood-per-thread"}) {
    const Puppet& job = start(1);
    const size_t before = host_.kernels(1).size();
    job.run({command + std::string(" 5000")});
    ASSERT_TRUE(wait_until([&] { return host_.kernels(1).size() > before + 5; }, kPatience));
    ASSERT_TRUE(slicer_->unseat(1));
    const double closed = unix_now();
    must(host_.gate(1).wait_drained({job.process().pid()}, kPatience));
    const std::vector<Kernel> kernels = host_.kernels(1);
    // The driver would have taken a thousand.
    EXPECT_LT(
        std::count_if(kernels.begin(), kernels.end(), [&](auto& kernel) { return kernel.start > closed; }), 8)
        << command;
    puppets_.clear();
    seat({1});
  }
}

TEST_F(Slices, AJobAloneHasNoBoundOnItsQueueAndNoTiming) {
  seat({1});
  const Puppet& job = start(1);
  for (int count = 0; count < 50; ++count) job.run({"launch 100000000"});
  const agent::SliceFigures figures = slicer_->figures(1).value();
  EXPECT_EQ(figures.timed, Seconds{});
  EXPECT_GT(figures.sliced, Seconds{});
  EXPECT_FALSE(contains(
      must(run_program(
               {.argv = {"/bin/sh", "-c", fmt::format("cat /proc/{}/task/*/comm", job.process().pid())}},
               kPatience))
          .text,
      "gpurota-idle"));
}

TEST_F(Slices, AnIdleHolderGivesWayLongBeforeItsSliceEnds) {
  slicer_.emplace(agent::SlicerSettings{.slice = kNever, .drain_limit = kNever});
  seat({1});
  seat({2});
  const Puppet& one = start(1);
  const Puppet& other = start(2);
  for (int round = 0; round < 5; ++round) {
    one.run({"launch 2000"});
    other.run({"launch 2000"});
  }
  expect_no_overlap(1, 2);
}

TEST_F(Slices, AServeJobTakesTheGpuFromABusyHolder) {
  slicer_.emplace(agent::SlicerSettings{.slice = kNever, .drain_limit = kNever});
  seat({.job = 2, .serve = true});
  flood(1);
  const Puppet& server = start(2);
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(runs(1));
    server.run({"launch 1000", "sync"});
  }
  expect_no_overlap(1, 2);
}

TEST_F(Slices, AJobsProcessesAndGpusAreGrantedTogether) {
  const std::vector<std::string>& gpus = host_.gpus();
  seat({1, gpus, true});
  seat({2, {gpus[0]}, true});
  seat({3, {gpus[1]}, true});
  for (const std::string& gpu : gpus) start(1, {gpu}).run({"flood 1000"});
  for (const uint64_t job : {2, 3}) start(job).run({"flood 1000"});
  for (const uint64_t job : {2, 3}) {
    EXPECT_TRUE(take_turns(1, job));
    expect_no_overlap(1, job);
  }
}

TEST_F(Slices, FiguresFollowTheRecord) {
  seat({1});
  seat({2});
  const Puppet& job = start(1);
  EXPECT_FALSE(slicer_->figures(1)->first_kernel);
  job.run({"launch 30000", "launch 20000", "sync"});
  start(2).run({"launch 1"});
  EXPECT_TRUE(wait_until([&] { return slicer_->figures(1)->busy > Seconds(0.049); }, kPatience));
  const agent::SliceFigures figures = slicer_->unseat(1).value();
  EXPECT_LE(figures.busy, figures.timed);
  EXPECT_LE(figures.timed, figures.sliced);
  EXPECT_GT(figures.first_kernel.value(), Seconds{});
  EXPECT_FALSE(slicer_->figures(1));
}

TEST_F(Slices, AnExclusiveJobHasAFirstKernelInEachStint) {
  const agent::Seat exclusive{1, host_.gpus()};
  seat(exclusive);
  const Puppet& job = start(1);
  for (int stint = 0; stint < 2; ++stint) {
    EXPECT_FALSE(slicer_->figures(1)->first_kernel);
    job.run({"launch 1", "launch 1"});
    EXPECT_TRUE(slicer_->unseat(1)->first_kernel);
    EXPECT_FALSE(is_open(1));
    seat(exclusive);
  }
}

TEST_F(Slices, WithNoAgentTheHolderRunsOnAndTheNextAgentGoesOnFromThere) {
  seat({2});
  flood(1);
  const Puppet& waiter = start(2);
  ASSERT_TRUE(runs(1));
  slicer_.reset();
  waiter.tell("launch 1000");
  EXPECT_TRUE(runs(1));
  EXPECT_FALSE(waiter.answers(kAWhile));

  start_slicer();
  agent::Slicer::Hold hold = slicer_->hold_turns();
  seat({2});
  EXPECT_FALSE(waiter.answers(kAWhile)) << "the holder has not been seated yet";
  seat({1});
  hold.reset();
  EXPECT_EQ(waiter.answer(), 0);
  waiter.run({"flood 1000"});
  EXPECT_TRUE(take_turns(1, 2));
  expect_no_overlap(1, 2);
}

TEST_F(Slices, AnUnseatedJobIsWaitedForUntilItDrainsOrIsKnownToHaveGone) {
  seat({1});
  seat({2});
  start(1).run({"await-file " + host_.file("never")});
  ASSERT_TRUE(slicer_->unseat(1));
  const Puppet& waiter = start(2);
  waiter.tell("launch 1");
  EXPECT_FALSE(waiter.answers(kAWhile));
  slicer_->vacated(1);
  EXPECT_EQ(waiter.answer(), 0);
}

TEST_F(Slices, AForkInASliceChangesNothing) {
  const Puppet& job = flood(1);
  flood(2);
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(runs(1));
    job.run({"fork"});
  }
  EXPECT_TRUE(take_turns(1, 2));
  expect_no_overlap(1, 2);
}

TEST_F(Slices, AProcessThatExecutesExitsOrIsKilledInItsSliceGivesWay) {
  seat({1});
  flood(2);
  for (const std::string end : {"exec", "exit", "kill"}) {
    const Puppet& job = start(1);
    job.run({"await-file " + host_.file("never")});
    end == "kill" ? job.process().signal(SIGKILL) : job.tell(end);
    EXPECT_TRUE(runs(2)) << end;
    if (end == "exit") {
      EXPECT_TRUE(job.process().ended(kPatience));
    }
  }
}

TEST_F(Slices, ACaptureOutlastsTheEndOfATurnAndAPause) {
  seat({1});
  flood(2);
  const Puppet& job = start(1);
  job.run({"launch 1000", "begin-capture", "launch 1000"});
  ASSERT_TRUE(wait_until([&] { return !is_open(1); }, kPatience));
  job.run({"launch 1000"});
  ASSERT_TRUE(slicer_->unseat(1));
  EXPECT_FALSE(host_.gate(1).wait_drained({job.process().pid()}, kAWhile));
  job.run({"launch 1000", "end-capture"});
  must(host_.gate(1).wait_drained({job.process().pid()}, kPatience));
  EXPECT_TRUE(runs(2));
  seat({1});
  job.run({"launch-graph", "sync"});
  EXPECT_TRUE(wait_until([&] { return host_.kernels(1).size() == 4; }, kPatience));
  expect_no_overlap(1, 2);
}

TEST_F(Slices, AContextCanBeResetBetweenLaunches) {
  seat({1});
  flood(2);
  const Puppet& job = start(1);
  for (int round = 0; round < 3; ++round) job.run({"launch 1000", "launch 1000", "reset", "start"});
  EXPECT_TRUE(runs(2));
  expect_no_overlap(1, 2);
}

TEST_F(Slices, WorkThatWaitsForALaterCallIsNotKeptFromIt) {
  seat({1});
  seat({2});
  const Puppet& job = start(1);
  job.run({"await-file " + host_.file("go"), "launch 1", "launch 1", "launch 1"});
  must(replace_file(host_.file("go"), ""));
  job.run({"sync"});
}

TEST_F(Slices, RanksThatWaitForEachOtherAreReopenedUntilTheyDrain) {
  seat({1});
  flood(2);
  const Puppet& ahead = start(1);
  const Puppet& behind = start(1);
  ahead.run({"await-file " + host_.file("met")});
  ASSERT_TRUE(wait_until([&] { return !is_open(1); }, kPatience));
  behind.run({"create-file " + host_.file("met")});
  EXPECT_TRUE(runs(2));
  EXPECT_FALSE(slicer_->figures(1)->offence);
}

TEST_F(Slices, APauseOfRanksThatWaitForEachOtherRetries) {
  seat({1});
  const Puppet& ahead = start(1);
  const Puppet& behind = start(1);
  ahead.run({"await-file " + host_.file("met")});
  ASSERT_TRUE(slicer_->unseat(1));
  behind.tell("create-file " + host_.file("met"));
  const std::vector<pid_t> pids{ahead.process().pid(), behind.process().pid()};
  EXPECT_FALSE(host_.gate(1).wait_drained(pids, kAWhile));
  must(host_.gate(1).pause(pids, kPatience));
  EXPECT_FALSE(is_open(1));
}

TEST_F(Slices, AJobThatNeverDrainsIsLeftBehindAndReported) {
  start_slicer(Seconds(0.1));
  seat({1});
  flood(2);
  start(1).run({"await-file " + host_.file("never"), "flood 1000"});
  EXPECT_TRUE(wait_until([&] { return slicer_->figures(1)->offence.has_value(); }, kPatience));
  EXPECT_TRUE(contains(slicer_->figures(1)->offence.value(), "long after its turn"));
  EXPECT_TRUE(runs(2));
}

TEST_F(Slices, AJobThatScribblesOnOrTruncatesItsPageHurtsOnlyItself) {
  start_slicer(Seconds(0.5));
  flood(1);
  flood(2);
  const Fd page = must(open_file(host_.page(1), O_RDWR));
  std::mt19937 random(1);
  const auto damage = [&] {
    std::vector<uint32_t> junk(sizeof(control::Page) / 4);
    std::generate(junk.begin(), junk.end(), std::ref(random));
    EXPECT_GT(pwrite(page.get(), junk.data(), sizeof(control::Page), 0), 0);
    if (random() % 2 == 0) {
      EXPECT_EQ(ftruncate(page.get(), random() % 2 * 4096), 0);
    }
    return slicer_->figures(1)->offence.has_value();
  };
  EXPECT_TRUE(wait_until(damage, kPatience));
  EXPECT_TRUE(runs(2));
  flood(3);
  EXPECT_TRUE(take_turns(2, 3));
}

class Memory : public Tenants {
 protected:
  /// A context of the simulated GPU takes 4 MiB of it.
  static constexpr Bytes kLimit = mebibytes(64);

  Memory() { seat({.job = 1, .gpus = host_.gpus(), .memory_limit = kLimit}); }

  Bytes used() { return must(must(Nvml::load()).memory(host_.gpus()[0])).used; }
};

TEST_F(Memory, EveryKindOfAllocationCountsUntilItIsFreed) {
  const Puppet& job = start(1);
  const std::map<std::string, std::string> kinds{{"plain", "free"},
                                                 {"pitched", "free"},
                                                 {"async", "free-async"},
                                                 {"pooled", "free-async"},
                                                 {"mapped", "unmap 40"}};
  for (const auto& [kind, release] : kinds) {
    job.run({kind + " 40"});
    for (const auto& other : kinds)
      EXPECT_EQ(job.ask(other.first + " 22"), kOutOfMemory) << kind << " " << other.first;
    EXPECT_EQ(job.ask("free-mib"), 20) << kind;
    job.run({release, "plain 60"});
    EXPECT_EQ(used(), kLimit) << kind;
    job.run({"free"});
  }
}

TEST_F(Memory, AllOfItIsCountedWithNoAgentToo) {
  const Puppet& job = start(1);
  slicer_.reset();
  job.run({"mapped 20", "pitched 20", "async 10", "pooled 10"});
  EXPECT_EQ(job.ask("plain 2"), kOutOfMemory);
  job.run({"free-async", "free-async", "free", "unmap 20", "plain 60", "free"});
  const Puppet& late = start(1);
  late.run({"plain " + std::to_string(late.ask("free-mib"))});
  EXPECT_LE(used(), kLimit);
}

TEST_F(Memory, TheJobSeesItsLimitAsTheSizeOfTheGpu) {
  seat({2, {host_.gpus()[0]}});
  const Puppet& other = start(2);
  other.run({"plain 100"});
  EXPECT_EQ(other.ask("total-mib"), 256);
  const Puppet& job = start(1);
  EXPECT_EQ(job.ask("total-mib"), 64);
  EXPECT_EQ(job.ask("device-mib"), 64);
  EXPECT_EQ(job.ask("free-mib"), 60);
  EXPECT_EQ(job.ask("plain 17592186044415"), kOutOfMemory);
}

TEST_F(Memory, ProcessesShareTheLimitOfEachGpuHoweverTheyNumberThem) {
  const std::vector<std::string>& gpus = host_.gpus();
  start(1).run({"plain 40"});
  const Puppet& reversed = start(1, {gpus[1], gpus[0]});
  reversed.run({"plain 60", "start 1"});
  EXPECT_EQ(reversed.ask("free-mib"), 16);
  EXPECT_EQ(reversed.ask("plain 18"), kOutOfMemory);
  reversed.run({"plain 16"});
  EXPECT_EQ(used(), kLimit);
  EXPECT_EQ(spawn(1).ask("start"), kOutOfMemory) << "there is no room for a context";
  EXPECT_EQ(used(), kLimit);
}

TEST_F(Memory, ADeadProcessesAndAResetContextsBytesComeBack) {
  const Puppet& doomed = start(1);
  const Puppet& job = start(1);
  doomed.run({"plain 50"});
  EXPECT_EQ(job.ask("plain 50"), kOutOfMemory);
  doomed.process().signal(SIGKILL);
  ASSERT_TRUE(doomed.process().ended(kPatience));
  job.run({"plain 60", "reset", "start", "plain 60"});
}

TEST_F(Memory, APoolThatMustGrowDespiteItsSpareRoomStaysWithinTheLimit) {
  const Puppet& job = start(1);
  job.run({"pooled 50", "free-async", "pooled 30"});
  EXPECT_LE(used(), kLimit);
  EXPECT_EQ(job.ask("pooled 32"), kOutOfMemory);
}

TEST_F(Memory, AHoldStopsAllocationsOnItsGpusAndNoKernels) {
  seat({2, {host_.gpus()[1]}});
  const Puppet& job = start(1);
  const Puppet& elsewhere = start(2);
  job.run({"flood 1000"});
  agent::Slicer::Hold hold = slicer_->hold_allocations({host_.gpus()[0]});
  job.tell("plain 2");
  elsewhere.run({"plain 2"});
  EXPECT_FALSE(job.answers(kAWhile));
  EXPECT_TRUE(runs(1));
  hold.reset();
  EXPECT_EQ(job.answer(), 0);
}

}  // namespace
}  // namespace gpurota::test
