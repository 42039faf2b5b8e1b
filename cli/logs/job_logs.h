// All the logs of a job, read as one.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "cli/logs/follower.h"
#include "proto/client.pb.h"

namespace gpurota::cli {

/// The log of a job. That of a whole is its replicas', with each line marked by where it is from.
class JobLogs {
 public:
  JobLogs(const proto::JobView& job, const LogFollower::Sink& sink);

  /// These are as in `LogFollower`.
  void skip_earlier_output(const std::vector<proto::LogPlace>& ends_here);
  Result<> poll();
  Result<> finish(const proto::JobView& job, Seconds patience);
  [[nodiscard]] bool found() const;

 private:
  struct Source {
    /// Among the replicas; negative for the job itself.
    int position = -1;
    LogFollower::Sink sink;
    std::string mark;
    /// A line that has yet to end.
    std::string rest;
    std::optional<LogFollower> follower;

    Result<> take(std::string_view text);
  };

  /// Each follower refers to its source, which a deque never moves.
  std::deque<Source> sources_;
};

}  // namespace gpurota::cli
