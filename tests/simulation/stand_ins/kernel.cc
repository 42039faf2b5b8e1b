// Stands in for what asks the kernel about a job, or confines it: processes, /proc, cgroups, the device
// filter, and the job's gate with the slicer that works it.

#include "tests/simulation/stand_ins/kernel.h"

#include <charconv>

#include "agent/sandbox/device_filter.h"
#include "agent/slicing/slicer.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "ckpt/cpu.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/obstacles.h"
#include "tests/simulation/world/world.h"

namespace gpurota {

using simulation::dawdle;
using simulation::here;
using simulation::JobCopy;
using simulation::JobPlan;
using simulation::world;

namespace {

constexpr std::string_view kProc = "/proc/";

pid_t pid_in(std::string_view path) {
  pid_t pid = 0;
  if (path.starts_with(kProc)) std::from_chars(path.begin() + kProc.size(), path.end(), pid);
  return pid;
}

}  // namespace

std::optional<std::string> simulation::read_kernel_file(const std::string& path) {
  if (path == "/proc/meminfo") {
    const int available = here().memory_is_out > 0 ? 0 : here().memory_is_low > 0 ? 8 : 200;
    return fmt::format("MemTotal: {} kB\nMemAvailable: {} kB\n", 256 << 20, available << 20);
  }
  if (path.ends_with("/cgroup.freeze")) {
    const auto cgroup = here().cgroups.find(parent_of(path));
    if (cgroup != here().cgroups.end()) return cgroup->second.frozen ? "1\n" : "0\n";
  }
  const pid_t pid = pid_in(path);
  const JobCopy* copy = here().copy_with(pid);
  if (copy == nullptr) return std::nullopt;
  if (path.ends_with("/status"))
    return fmt::format("NSpid:\t{}\t{}\nRssAnon: 1024 kB\n", pid, 1 + pid - copy->init());
  if (path.ends_with("/maps")) return pid == copy->init() ? "" : "1000-2000 r-xp 0 0:0 0 /lib/libcuda.so.1\n";
  return std::nullopt;
}

/// Its descriptor is minus its pid.
Result<Process> Process::open(pid_t pid, std::optional<uint64_t> /*start_ticks*/) {
  if (here().copy_with(pid) == nullptr) return Error{"there is no such process", ESRCH};
  return Process(pid, Fd(-pid));
}

void Process::signal(int number) const {
  here().act();
  if (JobCopy* copy = here().copy_with(pid_)) copy->signal(pid_, number);
}

bool Process::ended(Seconds timeout) const {
  return wait_until([&] { return here().copy_with(pid_) == nullptr; }, timeout);
}

Result<ProcessStat> read_process_stat(pid_t pid) {
  if (here().copy_with(pid) == nullptr) return Error{"there is no such process", ESRCH};
  return ProcessStat{.name = "job", .state = 'S'};
}

uint32_t ckpt::cpu_state_bytes() { return 0; }

std::optional<std::string> ckpt::park_obstacle(const std::vector<pid_t>& pids) {
  const JobCopy* copy = pids.empty() ? nullptr : here().copy_with(pids.front());
  if (copy != nullptr && copy->plan().obstacle == JobPlan::Obstacle::kToPark) return "it uses NCCL";
  return std::nullopt;
}

std::optional<std::string> ckpt::store_obstacle(const StoreSubject& job) {
  const JobCopy* copy = here().copy_with(job.init);
  if (copy != nullptr && copy->plan().obstacle == JobPlan::Obstacle::kToStore)
    return "it has an io_uring open";
  return std::nullopt;
}

/// Only for a job's kit. Its descriptor, like that of the gate in it, is minus the pid of the job's init.
Result<Fd> ckpt::open_without_links(const std::string& root, const std::string& /*path*/, int /*flags*/,
                                    mode_t /*mode*/) {
  return Fd(-pid_in(root));
}

Result<Gate> Gate::attach(const std::string& path) {
  constexpr std::string_view kDescriptors = "/proc/self/fd/";
  return Gate(Fd(std::stoi(path.substr(kDescriptors.size()))), nullptr);
}

Result<> Gate::set(bool opened) {
  if (JobCopy* copy = here().copy_with(-file_.get())) copy->set_gate(opened);
  here().act();
  return {};
}

Result<> Gate::open() { return set(true); }

Result<> Gate::close() { return set(false); }

Result<> Gate::set_memory_limit(Bytes /*limit*/) { return {}; }

Result<> Gate::pause(const std::vector<pid_t>& /*live_pids*/, Seconds /*timeout*/) {
  dawdle();
  return close();
}

Result<pid_t> Gate::user_of_managed_memory() const { return 0; }

bool Gate::is_mapped_by(pid_t /*pid*/) const { return true; }

namespace agent {

namespace {

Result<> set_frozen(const std::string& path, bool frozen) {
  dawdle();
  const auto cgroup = here().cgroups.find(path);
  if (cgroup == here().cgroups.end()) return Error{"there is no cgroup " + path, ENOENT};
  if (std::exchange(cgroup->second.frozen, frozen) != frozen) {
    simulation::trace("{} is {}", base_name(path), frozen ? "frozen" : "thawed");
    here().settle(path);
  }
  here().act();
  return {};
}

}  // namespace

Result<std::string> Cgroup::find_mount() { return std::string("/simulated/cgroup"); }

Result<> Cgroup::create() const {
  here().cgroups.try_emplace(path_);
  return {};
}

Result<> Cgroup::remove() const {
  if (!pids().empty()) return fail("cannot remove the cgroup {}", path_);
  here().cgroups.erase(path_);
  here().act();
  return {};
}

Result<> Cgroup::set_limits(double /*cpus*/, Bytes /*memory*/) const { return {}; }

std::vector<pid_t> Cgroup::pids() const {
  std::vector<pid_t> all;
  for (const JobCopy& copy : here().copies) {
    if (!copy.is_alive() || copy.cgroup() != path_) continue;
    for (const pid_t pid : copy.pids()) all.push_back(pid);
  }
  return all;
}

Result<> Cgroup::freeze() const { return set_frozen(path_, true); }

Result<> Cgroup::thaw() const { return set_frozen(path_, false); }

/// A GPU's device number is its index.
Result<> filter_devices(const Cgroup& cgroup, const std::vector<dev_t>& /*gpus*/,
                        const std::vector<dev_t>& allowed) {
  const auto found = here().cgroups.find(cgroup.path());
  if (found == here().cgroups.end()) return Error{"there is no cgroup " + cgroup.path(), ENOENT};
  found->second.allowed_gpus.clear();
  for (const dev_t device : allowed) found->second.allowed_gpus.insert(here().gpus.at(device));
  return {};
}

/// There are no slices: every seated job has its gate open.
class Slicer::Table {
 public:
  std::map<uint64_t, Gate> gates;
};

Slicer::Slicer(SlicerSettings /*settings*/) : table_(std::make_unique<Table>()) {}

Slicer::~Slicer() = default;

Result<> Slicer::seat(const Seat& seat, Gate gate) {
  return table_->gates.insert_or_assign(seat.job, std::move(gate)).first->second.open();
}

std::optional<SliceFigures> Slicer::unseat(uint64_t job) {
  if (const auto seated = table_->gates.extract(job)) (void)seated.mapped().close();
  return std::nullopt;
}

void Slicer::vacated(uint64_t /*job*/) {}

std::optional<SliceFigures> Slicer::figures(uint64_t /*job*/) const { return std::nullopt; }

Slicer::Hold Slicer::hold_allocations(const std::vector<std::string>& /*gpus*/) { return nullptr; }

Slicer::Hold Slicer::hold_turns() { return nullptr; }

}  // namespace agent
}  // namespace gpurota
