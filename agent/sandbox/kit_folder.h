// The agent's way to the pages in a job's kit.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "agent/job_directory.h"

namespace gpurota::agent {

/// A kit that is held open. One inside a job's namespace is reached through its init, and through no link:
/// the agent would follow that in the host's own tree.
class KitFolder {
 public:
  static Result<KitFolder> open(const JobDirectory& directory, const proto::Confinement& confinement);

  /// Of one of the names in `kit`, for as long as this object lives.
  [[nodiscard]] std::string path(std::string_view name) const;

 private:
  explicit KitFolder(Fd fd) : fd_(std::move(fd)) {}
  Fd fd_;
};

}  // namespace gpurota::agent
