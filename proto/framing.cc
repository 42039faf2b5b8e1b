#include "proto/framing.h"

#include <endian.h>
#include <sys/socket.h>

#include <cstring>

#include "base/process.h"
#include "base/unix_socket.h"

namespace gpurota::proto {

namespace {

constexpr size_t kHeader = sizeof(uint32_t);

Result<size_t> announced_length(const char* header, size_t limit) {
  uint32_t length = 0;
  std::memcpy(&length, header, kHeader);
  length = le32toh(length);
  if (length > limit) return fail("a message of {} bytes is over the limit of {}", length, limit);
  return size_t{length};
}

Result<std::string> receive_exactly(int socket, size_t length, std::optional<Seconds> deadline) {
  std::string bytes(length, '\0');
  for (size_t have = 0; have < length;) {
    if (deadline && !wait_readable(socket, *deadline - monotonic_now())) {
      return Error{"no answer came in time", ETIMEDOUT};
    }
    const ssize_t got = ::recv(socket, bytes.data() + have, length - have, 0);
    if (got == 0) return Error{"the connection was closed", ECONNRESET};
    if (got < 0 && errno != EINTR) return fail_errno("cannot receive");
    if (got > 0) have += got;
  }
  return bytes;
}

}  // namespace

std::string frame(std::string_view payload) {
  const uint32_t length = htole32(static_cast<uint32_t>(payload.size()));
  return std::string(reinterpret_cast<const char*>(&length), kHeader).append(payload);
}

void FrameReader::append(std::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_.append(bytes);
}

Result<std::optional<std::string>> FrameReader::next() {
  const size_t available = buffer_.size() - consumed_;
  if (available < kHeader) return std::optional<std::string>();
  const size_t length = TRY(announced_length(buffer_.data() + consumed_, limit_));
  if (available < kHeader + length) return std::optional<std::string>();
  consumed_ += kHeader + length;
  std::optional payload(buffer_.substr(consumed_ - length, length));
  if (pending() == 0) {
    // An idle connection keeps no memory from its largest message.
    std::string().swap(buffer_);
    consumed_ = 0;
  }
  return payload;
}

Result<> send_frame(int socket, std::string_view payload) { return send_all(socket, frame(payload)); }

Result<std::string> receive_frame(int socket, std::optional<Seconds> timeout) {
  std::optional<Seconds> deadline;
  if (timeout) deadline = monotonic_now() + *timeout;
  const std::string header = TRY(receive_exactly(socket, kHeader, deadline));
  const size_t length = TRY(announced_length(header.data(), kMaxFrame));
  return receive_exactly(socket, length, deadline);
}

}  // namespace gpurota::proto
