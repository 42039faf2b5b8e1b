// CRIU reopens a job's files by path, as root. These checks see to it that the job gains nothing by that.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "base/result.h"
#include "proto/checkpoint.pb.h"
#include "proto/job.pb.h"

namespace gpurota::ckpt {

/// In a job's init, the descriptors that the supervisor opened for it. CRIU is handed these two files.
constexpr int kLogDescriptor = 1;
constexpr int kStatusDescriptor = 3;

struct OpenFile {
  pid_t pid = 0;
  /// Without the " (deleted)" that /proc adds.
  proto::HeldFile file;
  struct stat status {};
  /// Its name has been removed, so CRIU has to make that name again for a moment.
  bool unlinked = false;
};

/// What `pids` hold by name, except for the files that CRIU is handed. Needs root.
std::vector<OpenFile> open_files(pid_t init, const std::vector<pid_t>& pids);

/// Adds to `manifest` those of `files` that somebody could replace while the job is stored.
void list_held_files(const std::vector<OpenFile>& files, proto::ImageManifest& manifest);

/// To be run as the owner: fails if the file below `root` has gone, or is out of the owner's reach. Owning it
/// is enough, since its owner can change its mode.
Result<struct stat> reach_held_file(const std::string& root, const proto::HeldFile& file);

/// After CRIU has opened everything and before the job runs: fails unless each file that the job now holds
/// is at the path that it had, and the owner could open it there. A swap after the first check ends here.
Result<> verify_restored_files(const proto::ImageManifest& manifest, const proto::User& owner, pid_t init);

/// The one failure of that check which says nothing against another try.
inline constexpr const char* kDiedInRestore = "one of its processes died while the job was being restored";

}  // namespace gpurota::ckpt
