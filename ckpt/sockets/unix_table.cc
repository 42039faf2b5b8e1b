#include "ckpt/sockets/unix_table.h"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/fd.h"

namespace gpurota::ckpt {

namespace {

template <class Plain>
std::optional<Plain> front_as(std::string_view bytes) {
  if (bytes.size() < sizeof(Plain)) return std::nullopt;
  Plain plain;
  std::memcpy(&plain, bytes.data(), sizeof plain);
  return plain;
}

/// Takes a message or an attribute off `bytes`, and returns what follows its header.
std::optional<std::string_view> take_body(std::string_view& bytes, size_t header, size_t length) {
  if (length < header || length > bytes.size()) return std::nullopt;
  const std::string_view body = bytes.substr(header, length - header);
  bytes.remove_prefix(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
  return body;
}

UnixRow read_row(const unix_diag_msg& socket, std::string_view attributes) {
  UnixRow row{.inode = socket.udiag_ino};
  while (const auto attribute = front_as<nlattr>(attributes)) {
    const auto value = take_body(attributes, sizeof(nlattr), attribute->nla_len);
    if (!value) break;
    if (attribute->nla_type == UNIX_DIAG_PEER && socket.udiag_type != SOCK_DGRAM)
      row.peer = front_as<uint32_t>(*value).value_or(0);
    if (attribute->nla_type == UNIX_DIAG_NAME)
      row.name = value->starts_with('\0') ? *value : value->substr(0, value->find('\0'));
  }
  return row;
}

}  // namespace

bool read_unix_rows(std::string_view reply, std::vector<UnixRow>& rows) {
  while (const auto header = front_as<nlmsghdr>(reply)) {
    const auto body = take_body(reply, sizeof(nlmsghdr), header->nlmsg_len);
    if (!body || header->nlmsg_type != SOCK_DIAG_BY_FAMILY) return false;
    if (const auto socket = front_as<unix_diag_msg>(*body))
      rows.push_back(read_row(*socket, body->substr(sizeof(unix_diag_msg))));
  }
  return true;
}

std::vector<UnixRow> unix_table() {
  struct Question {
    nlmsghdr header;
    unix_diag_req body;
  };
  const Question question{
      {.nlmsg_len = sizeof(Question),
       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
       .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
      {.sdiag_family = AF_UNIX, .udiag_states = ~0U, .udiag_show = UDIAG_SHOW_PEER | UDIAG_SHOW_NAME}};
  std::vector<UnixRow> rows;
  const Fd kernel(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (::send(kernel.get(), &question, sizeof question, 0) < 0) return rows;
  std::array<char, 32768> buffer;
  for (ssize_t size = 0; (size = ::recv(kernel.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    if (!read_unix_rows({buffer.data(), static_cast<size_t>(size)}, rows)) break;
  }
  return rows;
}

}  // namespace gpurota::ckpt
