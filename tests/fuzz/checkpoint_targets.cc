// What the kernel and CRIU say about a job, in which the job chooses some of the bytes.

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

#include "ckpt/criu_run.h"
#include "ckpt/image_audit.h"
#include "ckpt/sockets/unix_table.h"
#include "proto/criu_image.pb.h"
#include "tests/fuzz/target.h"

namespace gpurota::fuzz {
namespace {

std::string unix_row(uint32_t inode, const std::string& name) {
  std::string body = bytes_of(unix_diag_msg{.udiag_ino = inode}) +
                     bytes_of(nlattr{static_cast<uint16_t>(sizeof(nlattr) + name.size()), UNIX_DIAG_NAME}) +
                     name;
  body.resize(NLMSG_ALIGN(body.size()));
  const auto length = static_cast<uint32_t>(sizeof(nlmsghdr) + body.size());
  return bytes_of(nlmsghdr{.nlmsg_len = length, .nlmsg_type = SOCK_DIAG_BY_FAMILY}) + body;
}

/// The input as a whole reply, and then as a name in one.
bool unix_table(const std::string& bytes) {
  std::vector<ckpt::UnixRow> rows;
  const std::string name = '\0' + bytes.substr(0, 107);
  expect(ckpt::read_unix_rows(unix_row(7, name) + unix_row(8, "/s"), rows) && rows.size() == 2 &&
             rows[0].inode == 7 && rows[0].name == name && rows[1].inode == 8 && rows[1].name == "/s",
         "a socket's name forges no row");
  ckpt::read_unix_rows(bytes, rows);
  return rows.size() > 2;
}

std::string packet(uint32_t file, const std::string& data) {
  proto::CriuPacket entry;
  entry.set_length(data.size());
  entry.add_control()->add_files(file);
  return bytes_of(static_cast<uint32_t>(entry.ByteSizeLong())) + entry.SerializeAsString() + data;
}

/// The input as the whole file, and then as the data in a socket.
bool socket_queues(const std::string& bytes) {
  const auto files = ckpt::files_in_queues("12345678" + packet(3, bytes) + packet(4, ""));
  expect(files && *files == std::set<uint32_t>{3, 4},
         "a socket's data neither forges nor hides a descriptor");
  return !ckpt::files_in_queues(bytes).value_or({}).empty();
}

bool criu_log(const std::string& log) {
  const std::string error = ckpt::first_error(log);
  expect(error.find('\n') == std::string::npos, "an error is one line");
  return log.find(error) != std::string::npos;
}

}  // namespace

Targets checkpoint_targets() {
  return {
      {"unix_table", unix_table, {unix_row(1, "/run/a") + unix_row(2, "")}},
      {"socket_queues", socket_queues, {"12345678" + packet(1, "data") + packet(2, "")}},
      {"criu_log",
       criu_log,
       {"(00.1) Error (a.c:1): RLIMIT_NOFILE\n(00.2) Error (b.c:2): cannot\nError (c.c:3): so\n"}},
  };
}

}  // namespace gpurota::fuzz
