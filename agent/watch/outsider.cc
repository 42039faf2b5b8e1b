#include "agent/watch/outsider.h"

#include <pwd.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/ranges.h"
#include "base/text.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {

namespace {

/// None of these computes, though a driver may list one that is busy with a GPU's upkeep.
constexpr std::array<std::string_view, 7> kUpkeepPrograms = {
    "gpurota-driver-helper", "nv-fabricmanager", "nv-hostengine", "nvidia-gridd",
    "nvidia-persistenced",   "nvidia-powerd",    "nvidia-smi"};

/// Anyone can give a program a name, so it counts only for root and for the agent's own user.
bool is_upkeep(pid_t pid, uid_t uid) {
  if (uid != 0 && uid != ::geteuid()) return false;
  const std::string path = read_link(ckpt::proc_path(pid, "exe")).value_or("");
  std::string_view name = base_name(path);
  name = name.substr(0, name.find(" (deleted)"));
  return contains(kUpkeepPrograms, name);
}

/// A process chooses its own name, which goes into logs and onto terminals.
std::string without_controls(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text;
}

}  // namespace

std::optional<Outsider> identify_outsider(const std::string& gpu, pid_t pid) {
  const auto stat = read_process_stat(pid);
  const auto uid = ckpt::real_uid(pid);
  if (!stat || !uid || is_upkeep(pid, *uid)) return std::nullopt;
  const auto process = Process::open(pid, stat->start_ticks);
  if (!process || process->ended()) return std::nullopt;
  Outsider outsider{.start_ticks = stat->start_ticks};
  outsider.report.set_gpu(gpu);
  outsider.report.set_pid(pid);
  outsider.report.set_uid(*uid);
  const passwd* account = ::getpwuid(*uid);
  outsider.report.set_user(account != nullptr ? account->pw_name : std::to_string(*uid));
  outsider.report.set_command(without_controls(stat->name));
  outsider.report.set_since(unix_now());
  return outsider;
}

bool holds_driver_file(pid_t pid, const std::string& device_directory) {
  const std::vector<ckpt::Descriptor> descriptors = ckpt::descriptors_of(pid);
  return std::any_of(descriptors.begin(), descriptors.end(), [&](const ckpt::Descriptor& descriptor) {
    return descriptor.target.starts_with(device_directory + "/nvidia");
  });
}

Result<Process> open_outsider(const Outsider& outsider, const std::string& device_directory) {
  Process process = TRY(Process::open(outsider.report.pid(), outsider.start_ticks));
  if (holds_driver_file(process.pid(), device_directory)) return process;
  return fail("it is not seen to hold a file of the driver's in {}", device_directory);
}

std::string describe(const proto::Outsider& outsider) {
  return fmt::format("pid {} ({}) of {} on {}", outsider.pid(), outsider.command(), outsider.user(),
                     outsider.gpu());
}

}  // namespace gpurota::agent
