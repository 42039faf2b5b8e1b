// The Unix sockets of this network namespace, from sock_diag. /proc/net/unix will not do: it prints names
// unescaped, so anybody can forge a row about another's socket.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gpurota::ckpt {

struct UnixRow {
  uint32_t inode = 0;
  /// The inode at the other end of a stream or of sequenced packets; otherwise 0.
  uint32_t peer = 0;
  /// An abstract one starts with a NUL.
  std::string name;
};

/// Empty if the kernel will not say.
std::vector<UnixRow> unix_table();

/// Adds the rows in one reply of the kernel's, and says whether another reply follows.
bool read_unix_rows(std::string_view reply, std::vector<UnixRow>& rows);

}  // namespace gpurota::ckpt
