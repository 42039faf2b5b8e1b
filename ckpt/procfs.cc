#include "ckpt/procfs.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"

namespace gpurota::ckpt {

namespace {

std::vector<int> numbers_in(const std::string& directory) {
  std::vector<int> numbers;
  for (const std::string& name : list_directory(directory).value_or({})) {
    if (const auto number = parse_number<int>(name)) numbers.push_back(*number);
  }
  return numbers;
}

bool has_ended(const ProcessStat& stat) { return stat.state == 'Z' || stat.state == 'X'; }

/// A process whose first thread has ended shows as a zombie while its other threads run on. Those of a traced
/// one stay listed after they have ended.
bool has_live_thread(pid_t pid, const ProcessStat& stat) {
  return !has_ended(stat) || std::ranges::any_of(threads_of(pid), [](pid_t thread) {
    const auto own = read_process_stat(thread);
    return own && !has_ended(*own);
  });
}

}  // namespace

std::string proc_path(pid_t pid, std::string_view entry) { return fmt::format("/proc/{}/{}", pid, entry); }

std::optional<std::string> proc_field(const std::string& path, std::string_view name) {
  const std::string text = read_file(path).value_or("");
  for (const std::string_view line : split(text, "\n")) {
    if (line.starts_with(name) && line.substr(name.size()).starts_with(':')) {
      return std::string(trim(line.substr(name.size() + 1)));
    }
  }
  return std::nullopt;
}

Bytes proc_size(const std::string& path, std::string_view name) {
  const std::string field = proc_field(path, name).value_or("");
  return {parse_number<uint64_t>(field.substr(0, field.find(' '))).value_or(0) << 10};
}

std::vector<pid_t> nested_pids(pid_t pid) {
  const std::string field = proc_field(proc_path(pid, "status"), "NSpid").value_or("");
  std::vector<pid_t> pids;
  for (const std::string_view word : split(field, " \t"))
    pids.push_back(parse_number<pid_t>(word).value_or(0));
  return pids;
}

pid_t pid_in_job(pid_t pid) {
  const std::vector<pid_t> pids = nested_pids(pid);
  return pids.size() > 1 ? pids[1] : pid;
}

std::string describe_process(pid_t pid) {
  const auto stat = read_process_stat(pid);
  return stat ? fmt::format("pid {} ({})", pid_in_job(pid), stat->name) : "a process that has ended";
}

std::optional<uid_t> real_uid(pid_t pid) {
  const std::string ids = proc_field(proc_path(pid, "status"), "Uid").value_or("");
  return parse_number<uid_t>(ids.substr(0, ids.find('\t')));
}

bool is_alive(pid_t pid) {
  const auto stat = read_process_stat(pid);
  return stat && has_live_thread(pid, *stat);
}

std::vector<pid_t> threads_of(pid_t pid) { return numbers_in(proc_path(pid, "task")); }

std::vector<pid_t> process_family(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  std::set<pid_t> live;
  std::vector<pid_t> unvisited{root};
  for (const pid_t pid : numbers_in("/proc")) {
    const auto stat = read_process_stat(pid);
    if (!stat) continue;
    children.emplace(stat->parent, pid);
    if (has_live_thread(pid, *stat)) live.insert(pid);
    if (stat->session == root) unvisited.push_back(pid);
  }
  std::set<pid_t> seen;
  std::vector<pid_t> family;
  while (!unvisited.empty()) {
    const pid_t pid = unvisited.back();
    unvisited.pop_back();
    if (!seen.insert(pid).second) continue;
    if (live.contains(pid)) family.push_back(pid);
    for (auto [child, end] = children.equal_range(pid); child != end; ++child)
      unvisited.push_back(child->second);
  }
  return family;
}

std::vector<Descriptor> descriptors_of(pid_t pid) {
  std::vector<Descriptor> descriptors;
  for (const int number : numbers_in(proc_path(pid, "fd"))) {
    if (auto target = read_link(descriptor_link(pid, number))) {
      descriptors.push_back({number, *std::move(target)});
    }
  }
  return descriptors;
}

std::string descriptor_link(pid_t pid, int number) { return proc_path(pid, fmt::format("fd/{}", number)); }

std::optional<std::string> descriptor_field(pid_t pid, int number, std::string_view name) {
  return proc_field(proc_path(pid, fmt::format("fdinfo/{}", number)), name);
}

std::vector<Mapping> mappings_of(pid_t pid) {
  const std::string text = read_file(proc_path(pid, "maps")).value_or("");
  std::vector<Mapping> mappings;
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line, " -");
    const size_t path = line.find(" /");
    if (path == std::string_view::npos || words.size() < 2) continue;
    mappings.push_back({.start = parse_number<uint64_t>(words[0], 16).value_or(0),
                        .end = parse_number<uint64_t>(words[1], 16).value_or(0),
                        .path = std::string(line.substr(path + 1))});
  }
  return mappings;
}

bool maps_driver(pid_t pid) {
  const std::vector<Mapping> mappings = mappings_of(pid);
  return std::any_of(mappings.begin(), mappings.end(), [](const Mapping& mapping) {
    return mapping.path.find("/libcuda.so") != std::string::npos;
  });
}

}  // namespace gpurota::ckpt
