// A job's log, read from each host that the job has run on in turn. A file that those hosts share is read
// once.
#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/logs/stream.h"
#include "proto/client.pb.h"
#include "proto/log_reader.h"

namespace gpurota::cli {

/// The ends of the files here that the log `pattern` could come to name. Logs are appended to, and a job's id
/// is not known until it may have written, so this is how its own output is told from what was there before.
std::vector<proto::LogPlace> ends_of_possible_logs(const std::string& pattern);

/// How long one who has followed a job to its end waits for the last of its output, as through a restart.
constexpr Seconds kFollowersPatience{60};

/// A sink that writes to standard output.
Result<> print_log(std::string_view text);

class LogFollower {
 public:
  using Sink = std::function<Result<>(std::string_view)>;

  LogFollower(const proto::JobView& job, Sink sink);

  /// Leaves out what was in the log before the job wrote to it.
  void skip_earlier_output(const std::vector<proto::LogPlace>& ends_here);

  /// Passes on what has come, and returns within a moment. It rides out any outage.
  Result<> poll();
  /// Passes on the rest of what `job` has written so far. It waits for a host only for `patience`.
  Result<> finish(const proto::JobView& job, Seconds patience);

  /// Whether any host had the file.
  [[nodiscard]] bool found() const { return found_; }

 private:
  void note_stints(const proto::JobView& job);
  void look_at_job();
  void next_host();
  /// From the first host. Nothing if no piece came, and then `outage_` says whether one can.
  Result<std::optional<proto::LogPiece>> fetch(bool follow);
  Result<> take(const proto::LogPiece& piece);
  /// While a host cannot be asked. Returns whether the file here is the log, or is to be taken for it.
  Result<bool> read_here(bool unconfirmed);
  [[nodiscard]] bool was_all_written_here(const proto::JobView& job) const;
  Result<> drain_host(bool job_ended, Seconds patience);

  struct Outage {
    Error why;
    Seconds since;
    Seconds retry_at;
  };

  uint64_t id_;
  std::string path_;
  uid_t owner_;
  Sink sink_;
  bool own_output_ = false;
  /// A file of that name was here before the job was submitted.
  bool was_here_before_ = false;

  /// Those that have yet to be read to their end, oldest first; and those that could not be.
  std::deque<std::string> hosts_;
  std::vector<std::string> skipped_;
  std::optional<uint64_t> last_stint_;
  Seconds look_at_{};
  Seconds look_pause_{};

  std::optional<LogStream> stream_;
  std::optional<Outage> outage_;
  proto::LogPlaces places_;
  /// The files that a host has shown to be the log.
  proto::LogPlaces confirmed_;
  bool found_ = false;
};

}  // namespace gpurota::cli
