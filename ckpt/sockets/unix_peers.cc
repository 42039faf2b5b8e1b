#include "ckpt/sockets/unix_peers.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>

#include "base/fd.h"

namespace gpurota::ckpt {

namespace {

void note_peer(nlmsghdr& header, std::map<uint32_t, uint32_t>& peers) {
  auto* socket = static_cast<unix_diag_msg*>(NLMSG_DATA(&header));
  if (socket->udiag_type == SOCK_DGRAM) return;
  auto left = static_cast<int>(header.nlmsg_len - NLMSG_LENGTH(sizeof *socket));
  for (auto* field = reinterpret_cast<rtattr*>(socket + 1); RTA_OK(field, left);
       field = RTA_NEXT(field, left)) {
    const uint32_t peer = field->rta_type == UNIX_DIAG_PEER ? *static_cast<uint32_t*>(RTA_DATA(field)) : 0;
    if (peer != 0) peers[socket->udiag_ino] = peer;
  }
}

}  // namespace

std::map<uint32_t, uint32_t> unix_peers() {
  struct Question {
    nlmsghdr header;
    unix_diag_req body;
  };
  const Question question{
      {.nlmsg_len = sizeof(Question),
       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
       .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
      {.sdiag_family = AF_UNIX, .udiag_states = 1U << TCP_ESTABLISHED, .udiag_show = UDIAG_SHOW_PEER}};
  std::map<uint32_t, uint32_t> peers;
  const Fd kernel(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (::send(kernel.get(), &question, sizeof question, 0) < 0) return peers;
  alignas(nlmsghdr) std::array<char, 32768> buffer;
  for (ssize_t left = 0; (left = ::recv(kernel.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    for (auto* header = reinterpret_cast<nlmsghdr*>(buffer.data()); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY) return peers;
      note_peer(*header, peers);
    }
  }
  return peers;
}

}  // namespace gpurota::ckpt
