// The client's end of a terminal's stream. It outlives any one connection, and loses and repeats nothing
// between two.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "proto/client.pb.h"
#include "proto/framing.h"
#include "proto/terminal.pb.h"

namespace gpurota::cli {

class TerminalStream {
 public:
  /// With `whole`, the job's output is wanted from its first byte; otherwise what is recent is replayed.
  TerminalStream(uint64_t job, uint64_t typist, bool whole);

  /// Sends the request. The answer comes by `receive`.
  Result<> connect(const proto::TerminalSize& size);
  /// -1 while there is no connection.
  [[nodiscard]] int fd() const { return socket_.get(); }
  void close();

  /// For when `fd` is readable. An error closes the connection, and is a refusal if the agent's answer was
  /// one.
  Result<std::vector<proto::TerminalOutput>> receive();
  /// Once the frame has been shown.
  void confirm(const proto::TerminalOutput& frame);

  /// Kept until the job has it.
  void type(std::string_view bytes);
  [[nodiscard]] std::string_view undelivered() const { return typing_; }
  void resize(const proto::TerminalSize& size);

 private:
  Result<> take_answer(const std::string& payload);
  Result<std::vector<proto::TerminalOutput>> read_frames();
  void send_typing();
  void send(const proto::TerminalInput& input);

  uint64_t job_;
  uint64_t typist_;
  std::optional<proto::TerminalPlace> place_;
  /// `typing_` follows the first `typed_` bytes, and `sent_` of it have gone out on this connection.
  uint64_t typed_ = 0;
  std::string typing_;
  size_t sent_ = 0;
  proto::TerminalSize size_;
  Fd socket_;
  proto::FrameReader incoming_;
  bool open_ = false;
};

}  // namespace gpurota::cli
