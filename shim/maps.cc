#include "shim/maps.h"

#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <climits>
#include <cstring>
#include <optional>

namespace gpurota::shim {
namespace {

char buffer[2 * PATH_MAX];

/// A line is "START-END rwxp OFFSET DEVICE INODE PATH".
std::optional<Mapping> parse_line(const char* line, const char* line_end, std::string_view prefix) {
  const auto* path = static_cast<const char*>(memchr(line, '/', line_end - line));
  if (path == nullptr || !std::string_view(path, line_end).starts_with(prefix)) return std::nullopt;
  Mapping mapping;
  const char* dash = std::from_chars(line, path, mapping.start, 16).ptr;
  if (*dash != '-') return std::nullopt;
  const char* space = std::from_chars(dash + 1, path, mapping.end, 16).ptr;
  if (path - space < 3 || mapping.end <= mapping.start) return std::nullopt;
  mapping.protection = (space[1] == 'r' ? PROT_READ : 0) | (space[2] == 'w' ? PROT_WRITE : 0);
  return mapping;
}

}  // namespace

void find_mappings(int maps, std::string_view prefix, void (*found)(const Mapping&)) {
  size_t kept = 0;
  // A path can be longer than the buffer. It is then no device's, and its tail is no line.
  bool in_long_line = false;
  for (ssize_t size; (size = read(maps, buffer + kept, sizeof buffer - kept)) > 0;) {
    const char* line = buffer;
    const char* end = buffer + kept + size;
    while (const auto* newline = static_cast<const char*>(memchr(line, '\n', end - line))) {
      if (const auto mapping = parse_line(line, newline, prefix); mapping && !in_long_line) found(*mapping);
      in_long_line = false;
      line = newline + 1;
    }
    kept = end - line;
    if (kept == sizeof buffer) {
      in_long_line = true;
      kept = 0;
    }
    memmove(buffer, line, kept);
  }
}

}  // namespace gpurota::shim
