// The checkpoint calls, made by the test's process on a program of its own.
#include <sched.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "base/text.h"
#include "tests/simgpu/host.h"

namespace gpurota::test {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

constexpr size_t kHeld = 40 * kMiB;

CUresult lock(pid_t pid, unsigned timeout_ms = 0) {
  CUcheckpointLockArgs arguments{.timeoutMs = timeout_ms};
  return cu().cuCheckpointProcessLock(pid, &arguments);
}

CUresult checkpoint(pid_t pid) { return cu().cuCheckpointProcessCheckpoint(pid, nullptr); }
CUresult unlock(pid_t pid) { return cu().cuCheckpointProcessUnlock(pid, nullptr); }

CUresult restore(pid_t pid, const Pairs& moves = {}) {
  std::vector<CUcheckpointGpuPair> pairs;
  for (const auto& [from, to] : moves) pairs.push_back({parse_uuid(from).value(), parse_uuid(to).value()});
  CUcheckpointRestoreArgs arguments{pairs.data(), static_cast<unsigned>(pairs.size())};
  return cu().cuCheckpointProcessRestore(pid, &arguments);
}

CUprocessState state_of(pid_t pid) {
  CUprocessState state{};
  EXPECT_OK(cu().cuCheckpointProcessGetState(pid, &state));
  return state;
}

CUresult ask_for_thread(pid_t pid) {
  int thread = 0;
  return cu().cuCheckpointProcessGetRestoreThreadId(pid, &thread);
}

void park(pid_t pid) {
  EXPECT_OK(lock(pid));
  EXPECT_OK(checkpoint(pid));
}

/// Fills GPU memory, pauses, and checks it.
void hold_memory(Program& self) {
  setenv("GPUROTA_JOB_ID", "7", 1);
  open_context();
  const CUdeviceptr address = allocate(kHeld, 'x');
  self.pause();
  EXPECT_TRUE(read_gpu(address, kHeld) == std::string(kHeld, 'x'));
}

/// A program in `hold_memory`'s pause.
struct Holder : Program {
  explicit Holder(unsigned long namespaces = 0) : Program(hold_memory, namespaces) { reached(); }

  void expect_intact() {
    proceed();
    finish();
  }
};

bool still_waiting(const std::future<CUresult>& call) {
  return call.wait_for(std::chrono::milliseconds(150)) == std::future_status::timeout;
}

/// Which of the kinds of thing that the real driver holds a process has.
Words holdings(const Host& host, pid_t pid) {
  const std::string process = fmt::format("/proc/{}", pid);
  const std::string sockets = must(read_file("/proc/net/unix"));
  Words kinds;
  for (const std::string& fd : must(list_directory(process + "/fd"))) {
    const std::string target = read_link(fmt::format("{}/fd/{}", process, fd)).value_or("");
    if (target.starts_with(host.devices + "/nvidia")) kinds.emplace_back("descriptor");
    if (target.starts_with("socket:[") &&
        contains(sockets, fmt::format(" {} @cuda-uvmfd-", split(target, "[]")[1]))) {
      kinds.emplace_back("socket");
    }
  }
  std::sort(kinds.begin(), kinds.end());
  const std::string maps = must(read_file(process + "/maps"));
  if (contains(maps, host.devices + "/nvidia")) kinds.emplace_back("mapping");
  if (contains(maps, "gpu-memory")) kinds.emplace_back("bytes");
  return kinds;
}

TEST(Checkpoint, GivesUpTheGpuAndBringsEveryByteBack) {
  const Host host;
  Holder target;
  const pid_t pid = target.pid();
  const Words everything{"descriptor", "socket", "mapping", "bytes"};
  EXPECT_EQ(holdings(host, pid), everything);
  park(pid);
  EXPECT_EQ(holdings(host, pid), Words{});
  EXPECT_EQ(host.used(0), 0);
  EXPECT_TRUE(host.processes(0).empty());
  with_context([] { allocate(kHeld, 'y'); });
  EXPECT_OK(restore(pid));
  EXPECT_EQ(holdings(host, pid), everything);
  EXPECT_EQ(host.used(0), kHeld + kContextBytes);
  EXPECT_OK(unlock(pid));
  target.expect_intact();

  Words calls;
  for (const Entry& entry : host.record("event", "checkpoint", 4)) {
    calls.push_back(entry.at("call"));
    EXPECT_EQ((Words{entry.at("pid"), entry.at("job"), entry.at("result"), entry.at("gpus")}),
              (Words{std::to_string(pid), "7", "0", "[\"" + host.uuid(0) + "\"]"}));
  }
  EXPECT_EQ(calls, (Words{"lock", "checkpoint", "restore", "unlock"}));
}

int reset_gpus(const Host& host) {
  return run({kSimgpu, "reset", "--dir", host.root.path(), host.name}).exit_code;
}

TEST(Checkpoint, LetsGoOfWhatNvmlHoldsUntilTheRestore) {
  const Host host;
  Program target([&](Program& self) {
    const Nvml nvml = must(Nvml::load());
    // With no context, only NVML keeps the GPUs from a reset.
    EXPECT_OK(cu().cuInit(0));
    self.pause();
    EXPECT_EQ(must(nvml.memory(host.uuid(0))).total.count, kGpuBytes);
  });
  target.reached();
  const pid_t pid = target.pid();
  const Words both{"descriptor", "descriptor", "socket", "mapping"};
  EXPECT_EQ(holdings(host, pid), both);
  EXPECT_EQ(reset_gpus(host), 2);
  park(pid);
  EXPECT_EQ(holdings(host, pid), Words{});
  EXPECT_EQ(reset_gpus(host), 0);
  EXPECT_OK(restore(pid));
  EXPECT_OK(unlock(pid));
  EXPECT_EQ(holdings(host, pid), both);
  EXPECT_EQ(reset_gpus(host), 2);
  target.proceed();
  target.finish();
}

TEST(Checkpoint, CannotTakeTheDriversFileFromAProcessThatUsesOnlyNvml) {
  const Host host;
  Program monitor([](Program& self) {
    {
      const Nvml nvml = must(Nvml::load());
      self.pause();
    }
    self.pause();
  });
  monitor.reached();
  EXPECT_EQ(lock(monitor.pid()), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(holdings(host, monitor.pid()), Words{"descriptor"});
  monitor.proceed();
  monitor.reached();
  EXPECT_EQ(holdings(host, monitor.pid()), Words{});
}

TEST(Checkpoint, RefusesCallsOutOfOrderAndReservedArguments) {
  const Host host;
  Holder target;
  const pid_t pid = target.pid();
  const auto expect_only = [&](CUprocessState state, const std::vector<CUresult>& refused) {
    EXPECT_EQ(refused, std::vector(refused.size(), CUDA_ERROR_ILLEGAL_STATE));
    EXPECT_EQ(state_of(pid), state);
  };
  CUcheckpointLockArgs reserved{.reserved0 = 1};
  EXPECT_EQ(cu().cuCheckpointProcessLock(pid, &reserved), CUDA_ERROR_INVALID_VALUE);
  expect_only(CU_PROCESS_STATE_RUNNING, {checkpoint(pid), restore(pid), unlock(pid)});
  EXPECT_OK(lock(pid));
  expect_only(CU_PROCESS_STATE_LOCKED, {lock(pid), restore(pid)});
  EXPECT_OK(checkpoint(pid));
  expect_only(CU_PROCESS_STATE_CHECKPOINTED, {lock(pid), checkpoint(pid), unlock(pid)});
  EXPECT_OK(restore(pid));
  EXPECT_EQ(state_of(pid), CU_PROCESS_STATE_LOCKED);
}

TEST(Checkpoint, LockWaitsForQueuedWorkThenBlocksCudaButNotTheCpu) {
  const Host host;
  Program target([](Program& self) {
    open_context();
    Barrier barrier(nullptr);
    self.pause();
    EXPECT_EQ(cu().cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
    self.pause();
    barrier.open();
    self.pause();
    EXPECT_OK(cu().cuStreamQuery(nullptr));
  });
  target.reached();
  EXPECT_EQ(lock(target.pid(), 20), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(state_of(target.pid()), CU_PROCESS_STATE_RUNNING);
  target.proceed();
  target.reached();
  auto locking = std::async(lock, target.pid(), 0);
  EXPECT_TRUE(still_waiting(locking));
  target.proceed();
  EXPECT_OK(locking.get());
  target.reached();
  target.proceed();
  EXPECT_TRUE(target.blocked());
  EXPECT_OK(unlock(target.pid()));
  target.finish();
}

TEST(Checkpoint, UnlockSucceedsThoughItsTargetExitsAtOnce) {
  const Host host;
  for (int round = 0; round < 50; ++round) {
    Program target([](Program& self) {
      open_context();
      self.pause();
      EXPECT_OK(cu().cuCtxSynchronize());
    });
    target.reached();
    EXPECT_OK(lock(target.pid()));
    target.proceed();
    EXPECT_OK(unlock(target.pid()));
    target.finish();
  }
}

TEST(Checkpoint, EvenAQueryHangsWhileTheTargetIsStoppedAndEndsIfItDies) {
  const Host host;
  Holder target;
  for (const int signal : {SIGCONT, SIGKILL}) {
    kill(target.pid(), SIGSTOP);
    ASSERT_EQ(waitpid(target.pid(), nullptr, WUNTRACED), target.pid());
    auto query = std::async(ask_for_thread, target.pid());
    EXPECT_TRUE(still_waiting(query));
    kill(target.pid(), signal);
    EXPECT_EQ(query.get(), signal == SIGCONT ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM);
  }
  const pid_t pid = target.pid();
  target.wait();
  EXPECT_EQ(lock(pid), CUDA_ERROR_OPERATING_SYSTEM);
}

TEST(Checkpoint, KnowsWhichProcessesAreCudas) {
  const Host host;
  Program uninitialised([](Program& self) { self.pause(); });
  uninitialised.reached();
  EXPECT_EQ(ask_for_thread(uninitialised.pid()), CUDA_ERROR_NOT_INITIALIZED);
  with_context([&] {
    EXPECT_OK(ask_for_thread(getpid()));
    Program child([](Program& self) { self.pause(); });
    EXPECT_EQ(ask_for_thread(child.pid()), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_EQ(holdings(host, child.pid()), (Words{"descriptor", "socket", "mapping"}));
  });
}

TEST(Checkpoint, RestoresAParentWhoseChildKeepsTheOldConnection) {
  const Host host;
  Program target([&](Program& self) {
    open_context();
    const Program child([](Program& itself) { itself.pause(); });
    self.pause();
    EXPECT_EQ(holdings(host, child.pid()), (Words{"descriptor", "socket", "mapping"}));
  });
  target.reached();
  park(target.pid());
  EXPECT_EQ(host.used(0), 0);
  EXPECT_OK(restore(target.pid()));
  EXPECT_OK(unlock(target.pid()));
  target.proceed();
  target.finish();
}

TEST(Checkpoint, ReachesIntoAPidNamespaceButNotAcrossUsers) {
  REQUIRE_OR_SKIP(geteuid() == 0, "namespaces and other users need root");
  const Host host;
  Holder target(CLONE_NEWPID);
  const pid_t pid = target.pid();
  Program([&](Program&) {
    ASSERT_EQ(setuid(61000), 0);
    EXPECT_EQ(lock(pid), CUDA_ERROR_OPERATING_SYSTEM);
  }).finish();
  int thread = 0;
  EXPECT_OK(cu().cuCheckpointProcessGetRestoreThreadId(pid, &thread));
  EXPECT_EQ(must(read_file(fmt::format("/proc/{}/task/{}/comm", pid, thread))), "cuda-restore\n");
  park(pid);
  EXPECT_OK(restore(pid));
  EXPECT_OK(unlock(pid));
  EXPECT_EQ(host.processes(0), std::vector{pid});
  target.expect_intact();
}

TEST(Checkpoint, RefusesManagedMemoryAndLeavesTheProcessLocked) {
  const Host host;
  Program target([](Program& self) {
    CUdeviceptr managed = 0;
    open_context();
    EXPECT_OK(cu().cuMemAllocManaged(&managed, 1, CU_MEM_ATTACH_GLOBAL));
    hold_memory(self);
  });
  target.reached();
  EXPECT_OK(lock(target.pid()));
  EXPECT_EQ(checkpoint(target.pid()), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_OK(unlock(target.pid()));
  target.proceed();
  target.finish();
}

TEST(Restore, WithoutRoomFailsForGood) {
  const Host host;
  Holder target;
  park(target.pid());
  Holder rival;
  EXPECT_EQ(restore(target.pid()), CUDA_ERROR_OUT_OF_MEMORY);
  rival.expect_intact();
  EXPECT_EQ(host.used(0), 0);
  EXPECT_EQ(restore(target.pid()), CUDA_ERROR_OPERATING_SYSTEM);
  EXPECT_EQ(state_of(target.pid()), CU_PROCESS_STATE_FAILED);
  const auto restores = host.record("call", "restore", 2);
  EXPECT_EQ((Words{restores[0].at("result"), restores[1].at("result")}), (Words{"2", "304"}));
}

TEST(Restore, MovesOnlyWithAPairForEveryVisibleGpu) {
  const Host host({"--gpus", "3"});
  setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
  Holder target;
  const Words gpu{host.uuid(0), host.uuid(1), host.uuid(2)};
  park(target.pid());
  EXPECT_EQ(restore(target.pid(), {{gpu[0], gpu[2]}}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(restore(target.pid(), {{gpu[0], gpu[2]}, {gpu[1], gpu[2]}}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(restore(target.pid(), {{gpu[0], gpu[2]}, {gpu[1], gpu[0]}}));
  EXPECT_OK(unlock(target.pid()));
  EXPECT_EQ(std::pair(host.used(0), host.used(2)), std::pair(size_t{0}, kHeld + kContextBytes));
  target.expect_intact();
  EXPECT_EQ(host.record("name", "memcpyDtoH", 1)[0].at("gpu"), gpu[2]);
}

TEST(Restore, CanBeMadeToWantAPairForEveryGpuOfTheHost) {
  const Host host({"--gpu-pairs", "all"});
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  Holder target;
  park(target.pid());
  EXPECT_EQ(restore(target.pid(), {{host.uuid(0), host.uuid(1)}}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(restore(target.pid(), {{host.uuid(0), host.uuid(1)}, {host.uuid(1), host.uuid(0)}}));
  EXPECT_EQ(host.processes(1), std::vector{target.pid()});
}

TEST(Restore, GoesToTheCallersHostIfItsGpusAreOfTheSameModel) {
  const Host first({"--gpus", "1"});
  Holder target;
  park(target.pid());
  const Host unlike({"--model", "Other"});
  EXPECT_EQ(restore(target.pid(), {{first.uuid(0), unlike.uuid(0)}}), CUDA_ERROR_INVALID_VALUE);
  const Host second;
  EXPECT_EQ(restore(target.pid()), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_OK(restore(target.pid(), {{first.uuid(0), second.uuid(1)}}));
  EXPECT_OK(unlock(target.pid()));
  EXPECT_EQ(second.processes(1), std::vector{target.pid()});
  target.expect_intact();
}

TEST(Restore, CannotMoveBeforeDriver580) {
  const Host host({"--driver-version", "570.86.10"});
  Holder target;
  park(target.pid());
  EXPECT_EQ(restore(target.pid(), {{host.uuid(0), host.uuid(1)}, {host.uuid(1), host.uuid(0)}}),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(restore(target.pid()));
}

TEST(Restore, NeedsPersistenceModeOrACallerThatCalledCuInit) {
  const Host host({"--persistence", "off"});
  Holder target;
  park(target.pid());
  EXPECT_EQ(restore(target.pid()), CUDA_ERROR_NOT_INITIALIZED);
  Program([&](Program&) {
    EXPECT_OK(cu().cuInit(0));
    EXPECT_OK(restore(target.pid()));
  }).finish();
}

TEST(Restore, FailsOnAGpuThatTheFilterDenies) {
  const Host host;
  const Filter filter(host.devices + "/nvidia0");
  REQUIRE_OR_SKIP(filter.obstacle.empty(), filter.obstacle);
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  Holder target;
  park(target.pid());
  filter.add(target.pid());
  EXPECT_EQ(restore(target.pid()), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_OK(restore(target.pid(), {{host.uuid(0), host.uuid(1)}}));
  EXPECT_OK(unlock(target.pid()));
  target.expect_intact();
}

TEST(Checkpoint, RefusesAFilteredProcessBeforeDriver580) {
  const Host host({"--driver-version", "570.86.10"});
  const Filter filter(host.devices + "/nvidia0");
  REQUIRE_OR_SKIP(filter.obstacle.empty(), filter.obstacle);
  Program target([&](Program& self) {
    filter.add(getpid());
    hold_memory(self);
  });
  target.reached();
  EXPECT_OK(lock(target.pid()));
  EXPECT_EQ(checkpoint(target.pid()), CUDA_ERROR_NOT_SUPPORTED);
}

TEST(Fault, AnErrorStrikesItsOwnCallAndGpuAsOftenAsAsked) {
  const Host host;
  Holder target;
  const pid_t pid = target.pid();
  host.inject({"1", "fault", "lock", "crash"});
  host.inject({"0", "fault", "checkpoint", "error", "801", "--count", "2"});
  host.inject({"0", "fault", "restore", "error", "999"});
  EXPECT_OK(lock(pid));
  EXPECT_EQ((std::vector{checkpoint(pid), checkpoint(pid), checkpoint(pid)}),
            (std::vector{CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED, CUDA_SUCCESS}));
  EXPECT_EQ((std::vector{restore(pid), restore(pid)}), std::vector(2, CUDA_ERROR_UNKNOWN));
  host.inject({"0", "clear"});
  EXPECT_OK(restore(pid));
  EXPECT_OK(unlock(pid));
  target.expect_intact();
}

TEST(Fault, AHangOutlivesItsCallerAndEndsWhenCleared) {
  const Host host;
  Holder target;
  host.inject({"0", "fault", "lock", "hang"});
  Program caller([&](Program&) { lock(target.pid(), 1); });
  EXPECT_EQ(host.record("event", "fault", 1)[0].at("fault"), "hang");
  EXPECT_TRUE(caller.blocked());
  caller.kill();
  auto next = std::async(unlock, target.pid());
  EXPECT_TRUE(still_waiting(next));
  host.inject({"0", "clear"});
  EXPECT_OK(next.get());
  target.expect_intact();
}

TEST(Fault, ACrashKillsTheTarget) {
  const Host host;
  Holder target;
  host.inject({"0", "fault", "lock", "crash"});
  EXPECT_EQ(lock(target.pid()), CUDA_ERROR_OPERATING_SYSTEM);
  EXPECT_EQ(target.wait(), 128 + SIGKILL);
  const Entry entry = host.record("event", "checkpoint", 1)[0];
  EXPECT_EQ((Words{entry.at("job"), entry.at("result")}), (Words{"7", "304"}));
}

TEST(Fault, ATerminalOneLeavesTheTargetFailedAndBlocked) {
  const Host host;
  Holder target;
  host.inject({"0", "fault", "checkpoint", "terminal"});
  EXPECT_OK(lock(target.pid()));
  EXPECT_EQ(checkpoint(target.pid()), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(state_of(target.pid()), CU_PROCESS_STATE_FAILED);
  EXPECT_EQ(unlock(target.pid()), CUDA_ERROR_ILLEGAL_STATE);
  target.proceed();
  EXPECT_TRUE(target.blocked());
}

}  // namespace
}  // namespace gpurota::test
