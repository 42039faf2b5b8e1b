// What /proc says about another process. A process can end at any time, and then simply has nothing.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace gpurota::ckpt {

/// `/proc/PID/entry`.
std::string proc_path(pid_t pid, std::string_view entry);

/// The value after `name:` in text made of such lines, as in `status`, `fdinfo` and `meminfo`.
std::optional<std::string> proc_field(const std::string& path, std::string_view name);
/// Such a value that is given in kB. 0 if there is none.
Bytes proc_size(const std::string& path, std::string_view name);

/// Its pid here, then in each PID namespace further in.
std::vector<pid_t> nested_pids(pid_t pid);

/// The pid that it keeps across a restore: the one in its job's namespace, if there is one.
pid_t pid_in_job(pid_t pid);

/// `pid 7 (python)`, by the pid that its owner sees.
std::string describe_process(pid_t pid);

std::optional<uid_t> real_uid(pid_t pid);

/// Whether it exists and is no zombie.
bool is_alive(pid_t pid);

std::vector<pid_t> threads_of(pid_t pid);
/// `root`, its descendants and the rest of its session, without zombies.
std::vector<pid_t> process_family(pid_t root);

struct Descriptor {
  int number = 0;
  /// A path, or something like `socket:[123]`.
  std::string target;
};

std::vector<Descriptor> descriptors_of(pid_t pid);
/// `/proc/PID/fd/NUMBER`.
std::string descriptor_link(pid_t pid, int number);
/// From its `fdinfo`, such as `flags` or `mnt_id`.
std::optional<std::string> descriptor_field(pid_t pid, int number, std::string_view name);

struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  std::string path;
};

/// Its mappings of files.
std::vector<Mapping> mappings_of(pid_t pid);

/// Whether it has loaded the CUDA driver.
bool maps_driver(pid_t pid);

}  // namespace gpurota::ckpt
