// One connection to the log of a job on one host.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"
#include "proto/log_stream.pb.h"

namespace gpurota::cli {

class LogStream {
 public:
  /// Does not wait for the answer. `first` says where to begin.
  static Result<LogStream> open(uint64_t job, const std::string& host, proto::LogRequest first);

  /// The next piece, or nothing if none came in `timeout`. One with no data means that the host had no more
  /// when it was asked; with `follow` there is only one such, at the start. After an error the stream is of
  /// no more use.
  Result<std::optional<proto::LogPiece>> next(bool follow, Seconds timeout);

 private:
  LogStream(Fd socket, std::string host, proto::LogRequest first);
  Result<> take_answer();
  Result<> ask(bool wait);

  Fd socket_;
  std::string host_;
  /// Until the stream is open.
  std::optional<proto::LogRequest> first_;
  /// For each request that has no answer yet, whether it waits for the log to grow.
  std::deque<bool> asked_;
  /// When an answer is overdue, unless it waits.
  Seconds due_;
};

}  // namespace gpurota::cli
