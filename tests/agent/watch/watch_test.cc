// The watcher and the meter, on simulated GPUs and with real BPF.
#include <algorithm>
#include <csignal>

#include "agent/jobs/busy_meter.h"
#include "agent/jobs/stint_meter.h"
#include "agent/watch/cuda_starts.h"
#include "agent/watch/use_book.h"
#include "agent/watch/watcher.h"
#include "proto/use_record.pb.h"
#include "tests/simgpu/host.h"

namespace gpurota::test {
namespace {

using agent::UseBook;

/// Runs the loop until the condition holds.
bool run_until(EventLoop& loop, const std::function<bool()>& condition) {
  const Seconds deadline = monotonic_now() + kPatience;
  while (!condition()) {
    if (monotonic_now() > deadline) return false;
    const Subscription stop = loop.after(Seconds(0.01), [&] { loop.stop(); });
    loop.run();
  }
  return true;
}

/// A program that has a context on a GPU, and waits.
class Holder : public Program {
 public:
  explicit Holder(int gpu, bool stubborn = false)
      : Program([=](Program& self) {
          if (stubborn) std::signal(SIGTERM, SIG_IGN);
          open_context(gpu);
          self.pause();
        }) {
    reached();
  }
};

double busy_in_record(const Host& host, size_t kernels) {
  double busy = 0;
  for (const Entry& entry : host.record("kind", "kernel", kernels))
    busy += entry.number("end") - entry.number("start");
  return busy;
}

class Watching : public ::testing::Test {
 protected:
  Watching() {
    config.state_directory = driver.root.path();
    config.device_directory = must(absolute_path(driver.devices));
  }

  void start() {
    watcher.reset();
    host.emplace(config);
    watcher.emplace(
        loop, *host, [this](pid_t pid) { return in_jobs.contains(pid); },
        [this](const proto::HostStatus& status) { told = status; });
    must(watcher->start());
  }

  bool told_of(int outsiders) {
    return run_until(loop, [&] { return told.outsiders_size() == outsiders; });
  }

  const Host driver;
  agent::Config config;
  EventLoop loop;
  std::set<pid_t> in_jobs;
  proto::HostStatus told;
  std::optional<agent::Host> host;
  std::optional<agent::Watcher> watcher;
};

TEST_F(Watching, ReportsAnOutsiderUntilItHasGoneWithOrWithoutBpf) {
  for (const char* without : {"store", "bpf"}) {
    config.without = {without};
    start();
    const double before = unix_now();
    Holder holder(1);
    ASSERT_TRUE(told_of(1)) << without;
    const proto::Outsider found = told.outsiders(0);
    EXPECT_EQ(std::tuple(found.pid(), found.uid(), found.gpu(), found.command()),
              std::tuple(holder.pid(), ::getuid(), driver.uuid(1), "watch_test"));
    EXPECT_GE(found.since(), before);
    holder.kill();
    EXPECT_TRUE(told_of(0));
  }
}

TEST_F(Watching, KnowsAtOnceOfOneThatWasThereFirstAndOfOneThatHasJustCome) {
  const Holder first(0);
  start();
  EXPECT_EQ(watcher->status().outsiders_size(), 1);
  const Holder second(1);
  EXPECT_EQ(watcher->busy_gpus(), (std::set{driver.uuid(0), driver.uuid(1)}));
}

TEST_F(Watching, DropsAnOutsiderThatHasBecomePartOfAJob) {
  const Holder holder(0);
  start();
  ASSERT_TRUE(told_of(1));
  in_jobs.insert(holder.pid());
  EXPECT_TRUE(watcher->busy_gpus().empty());
  EXPECT_EQ(told.outsiders_size(), 0);
}

TEST_F(Watching, DenyingEndsOutsidersOnItsOwnGpusAndNothingElse) {
  config.outsiders = agent::Outsiders::kDeny;
  config.gpus = {driver.uuid(0)};
  Holder job(0);
  in_jobs.insert(job.pid());
  Holder on_another_gpu(1);
  Program without_context([](Program& self) {
    EXPECT_OK(cu().cuInit(0));
    self.pause();
  });
  without_context.reached();
  const Host elsewhere({}, "host1");
  Holder on_another_host(0);
  driver.select();
  Holder willing(0);
  Holder stubborn(0, true);
  start();
  EXPECT_EQ(told.outsiders_size(), 2);
  ASSERT_TRUE(told_of(0));
  EXPECT_EQ(willing.wait(), 128 + SIGTERM);
  EXPECT_EQ(stubborn.wait(), 128 + SIGKILL);
  for (Program* spared : std::vector<Program*>{&job, &on_another_gpu, &without_context, &on_another_host}) {
    spared->proceed();
    spared->finish();
  }
}

TEST_F(Watching, DenyingSparesAPidThatHoldsNoFileOfThisDriver) {
  config.outsiders = agent::Outsiders::kDeny;
  config.device_directory = driver.root.path();
  Holder holder(0);
  start();
  EXPECT_EQ(told.outsiders_size(), 1);
  holder.proceed();
  holder.finish();
}

TEST_F(Watching, ObservingEndsNothingAndKeepsHeldAndBusyTimeThroughARestart) {
  config.mode = agent::Mode::kObserve;
  config.outsiders = agent::Outsiders::kDeny;
  const Seconds began = monotonic_now();
  Program program([](Program& self) {
    open_context();
    self.pause();
    EXPECT_OK(spin(nullptr, Seconds(1.5)));
    EXPECT_OK(cu().cuCtxSynchronize());
    self.pause();
  });
  program.reached();
  start();
  const Seconds seen = monotonic_now();
  program.proceed();
  // As long again with a context and no work, so that the two times differ.
  ASSERT_TRUE(run_until(loop, [&] { return monotonic_now() > seen + Seconds(3); }));
  program.reached();
  const double busy = busy_in_record(driver, 1);
  watcher->busy_gpus();
  program.proceed();
  program.finish();
  ASSERT_TRUE(told_of(0));
  ASSERT_EQ(told.use_size(), 1);
  const proto::OutsideUse use = told.use(0);
  EXPECT_EQ(use.uid(), ::getuid());
  EXPECT_GE(use.held_s(), 3);
  EXPECT_LE(use.held_s(), (monotonic_now() - began).count());
  EXPECT_NEAR(use.busy_s(), busy, 0.4);
  start();
  EXPECT_EQ(watcher->status().use(0).SerializeAsString(), use.SerializeAsString());
}

TEST_F(Watching, TheMeterCountsTheWorkOfItsOwnGpu) {
  const Nvml nvml = must(Nvml::load());
  agent::BusyMeter working(loop, nvml, driver.uuid(0));
  agent::BusyMeter idle(loop, nvml, driver.uuid(1));
  Program program([](Program&) {
    open_context();
    EXPECT_OK(spin(nullptr, Seconds(1.5)));
    EXPECT_OK(cu().cuCtxSynchronize());
  });
  ASSERT_TRUE(run_until(loop, [&] { return must(nvml.utilisation(driver.uuid(0))) > 0; }));
  ASSERT_TRUE(run_until(loop, [&] { return must(nvml.utilisation(driver.uuid(0))) == 0; }));
  program.finish();
  EXPECT_NEAR(working.busy().count(), busy_in_record(driver, 1), 0.4);
  EXPECT_EQ(idle.busy().count(), 0);
}

TEST_F(Watching, AStintsBusyTimeIsUnknownUnlessEachOfItsGpusGivesAUtilisation) {
  const Nvml nvml = must(Nvml::load());
  const std::vector<std::string> gpus{driver.uuid(0), driver.uuid(1)};
  const agent::SliceFigures figures{.sliced = Seconds(5), .timed = Seconds(2), .busy = Seconds(1)};
  driver.inject({"1", "silent"});
  ASSERT_FALSE(nvml.utilisation(gpus[1]));
  agent::StintMeter meter;
  meter.start(loop, nvml, gpus);
  const agent::SliceUse use = meter.take(figures);
  EXPECT_EQ(use.sliced, Seconds(5));
  EXPECT_FALSE(use.busy);
  meter.start(loop, nvml, {gpus[0]});
  EXPECT_EQ(meter.take(figures).busy, Seconds(1));
}

TEST_F(Watching, TheMeterKeepsItsCountWhileItsGpuGivesNoUtilisation) {
  const Nvml nvml = must(Nvml::load());
  const std::string gpu = driver.uuid(0);
  agent::BusyMeter meter(loop, nvml, gpu);
  const Program program([](Program& self) {
    open_context();
    EXPECT_OK(spin(nullptr, kPatience));
    self.pause();
  });
  ASSERT_TRUE(run_until(loop, [&] { return meter.busy() > Seconds(0); }));
  const Seconds counted = meter.busy();
  driver.inject({"0", "silent"});
  ASSERT_FALSE(nvml.utilisation(gpu));
  EXPECT_EQ(meter.busy(), counted);
}

TEST(CudaStarts, NameAProgramThatStartsCudaAndNoOther) {
  auto starts = agent::CudaStarts::attach();
  REQUIRE_OR_SKIP(starts, error_of(starts));
  const Host driver;
  Program plain([](Program&) { pthread_setname_np(pthread_self(), "cudgel"); });
  const pid_t plain_pid = plain.pid();
  plain.finish();
  const Holder holder(0);
  std::set<pid_t> pids;
  const auto named = [&] {
    for (const pid_t pid : starts->take()) pids.insert(pid);
    return pids.contains(holder.pid());
  };
  EXPECT_TRUE(wait_readable(starts->fd(), kPatience));
  // In a PID namespace the kernel's numbers are not this test's, and all that shows is that there were some.
  const bool same_pids = read_link("/proc/self/ns/pid").value_or("") == "pid:[4026531836]";
  EXPECT_TRUE(wait_until([&] { return named() || (!same_pids && !pids.empty()); }, kPatience));
  EXPECT_FALSE(same_pids && pids.contains(plain_pid));
}

TEST(UseBook, CountsAUsersProcessesOnOneGpuOnceAndReportsOnlyWhatIsWritten) {
  const TempDirectory directory = scratch();
  UseBook book(directory.path() + "/use");
  must(book.load());
  book.add({{1, "u1", Seconds(2), Seconds(1.5)},
            {1, "u1", Seconds(1), Seconds(1)},
            {2, "u2", Seconds(2), Seconds(0)}});
  book.add({{1, "u1", Seconds(2), Seconds(0.5)}});
  EXPECT_TRUE(book.saved().empty());
  must(book.save());
  ASSERT_EQ(book.saved().size(), 2);
  EXPECT_EQ(std::pair(book.saved()[0].held_s(), book.saved()[0].busy_s()), std::pair(4.0, 2.5));
  EXPECT_EQ(std::pair(book.saved()[1].held_s(), book.saved()[1].busy_s()), std::pair(2.0, 0.0));
}

TEST(UseBook, RefusesAFileThatIsDamagedOrFromALaterRelease) {
  const TempDirectory directory = scratch();
  const std::string path = directory.path() + "/use";
  proto::UseRecord later;
  later.set_version(1000);
  must(replace_file(path, later.SerializeAsString()));
  EXPECT_TRUE(contains(error_of(UseBook(path).load()), "later release"));
  must(replace_file(path, "\xff\xff"));
  EXPECT_TRUE(contains(error_of(UseBook(path).load()), "is damaged; move it away"));
}

}  // namespace
}  // namespace gpurota::test
