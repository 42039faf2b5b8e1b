// Messages kept in files. Each has a `version` field, and no release reads a version above its own.
#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"
#include "proto/framing.h"

namespace gpurota::proto {

/// Raised only for a change that an older release would misread.
constexpr uint32_t kStoredVersion = 1;

/// Fails if what is at `path` has a format above the `latest` that this release knows.
inline Result<> check_format(const std::string& path, uint32_t format, uint32_t latest) {
  if (format <= latest) return {};
  return fail("{} has format {}, from a later release; this one reads up to {}", path, format, latest);
}

template <class Message>
Result<> save_message(const std::string& path, Message message) {
  message.set_version(kStoredVersion);
  return replace_file(path, message.SerializeAsString());
}

template <class Message>
Result<Message> load_message(const std::string& path) {
  const std::string bytes = TRY(read_file(path));
  auto message = parse_message<Message>(bytes);
  if (!message || message->version() == 0) return fail("{} is damaged", path);
  TRY(check_format(path, message->version(), kStoredVersion));
  return message;
}

}  // namespace gpurota::proto
