#include "agent/storage/local_images.h"

#include <sys/stat.h>

#include <map>
#include <set>

#include "agent/jobs/record_files.h"
#include "agent/logic/job_images.h"
#include "base/text.h"
#include "proto/stored.h"

namespace gpurota::agent {

std::optional<Overdraft> exceeded_quota(const Host& host, std::optional<uid_t> owner, Bytes more) {
  const Config& config = host.config;
  if (config.local_quota == Bytes() && config.user_quota == Bytes()) return std::nullopt;
  const auto state = ckpt::tiers::Folder::open(config.state_directory);
  const auto jobs = state ? state->enter("jobs") : state.error();
  if (!jobs) return std::nullopt;
  ckpt::tiers::Transfer unwatched;
  Bytes all;
  Bytes own;
  for (const std::string& name : jobs->list().value_or({})) {
    const auto directory = jobs->enter(name);
    if (!directory) continue;
    std::set<ino_t> seen;
    const Bytes used = directory->measure("images", seen, unwatched);
    const auto record = proto::load_message<proto::JobRecord>(JobDirectory(directory->path()).record());
    all += used;
    if (record && record->assignment().spec().owner().uid() == owner) own += used;
  }
  const auto describe = [&](const char* whose, Bytes used, Bytes quota) {
    return fmt::format("its image may need {}, and {} take {} of a quota of {} on this host",
                       format_size(more), whose, format_size(used), format_size(quota));
  };
  if (owner && config.user_quota > Bytes() && own + more > config.user_quota)
    return Overdraft{Shortage::kOwners, describe("its owner's images", own, config.user_quota)};
  if (config.local_quota > Bytes() && all + more > config.local_quota)
    return Overdraft{Shortage::kHosts, describe("images", all, config.local_quota)};
  return std::nullopt;
}

Bytes free_space(const std::string& path) { return {free_bytes(path).value_or(0)}; }

std::vector<std::string> unkept_images(const JobDirectory& directory, const proto::JobRecord& job) {
  std::vector<std::string> paths;
  for (const std::string& name : list_directory(directory.images()).value_or({})) {
    const uint64_t number = parse_number<uint64_t>(name.substr(0, name.find('.'))).value_or(0);
    const bool under_way = job.step() == proto::STEP_DUMP && number == job.dumps();
    // The doctor's trial job has no list.
    const bool kept = job.images().empty() ? number == job.image() : keeps_locally(job, number);
    if (!under_way && !(kept && name == std::to_string(number)))
      paths.push_back(directory.images() + "/" + name);
  }
  return paths;
}

Bytes bytes_only_in(const std::vector<std::string>& directories) {
  std::map<ino_t, nlink_t> links;
  Bytes total;
  for (const std::string& directory : directories) {
    for (const std::string& name : list_directory(directory).value_or({})) {
      struct stat status {};
      if (::lstat(fmt::format("{}/{}", directory, name).c_str(), &status) == 0 &&
          ++links[status.st_ino] == status.st_nlink) {
        total += Bytes{static_cast<uint64_t>(status.st_size)};
      }
    }
  }
  return total;
}

}  // namespace gpurota::agent
