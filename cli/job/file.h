// Job files. docs/job-files.md describes them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "cli/command.h"
#include "proto/client.pb.h"

namespace gpurota::cli {

struct JobFile {
  std::string path;
  /// Without a token.
  proto::SubmitGroups request;
  /// Where each group begins.
  std::map<std::string, unsigned> lines;

  /// A refusal by the leader, with the line of the group that it concerns.
  [[nodiscard]] Error locate(const Error& refusal) const;
};

/// The job options among `flags` go before what the file says. A mistake is a refusal that names its line.
Result<JobFile> parse_job_file(std::string_view text, const std::string& path, const Arguments& flags);
/// `-` is standard input.
Result<JobFile> read_job_file(const std::string& path, const Arguments& flags);

}  // namespace gpurota::cli
