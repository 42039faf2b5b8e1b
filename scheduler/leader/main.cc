#include <getopt.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>

#include "base/files.h"
#include "base/install.h"
#include "base/log.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "proto/names.h"
#include "scheduler/leader/server.h"

namespace gpurota::leader {
namespace {

constexpr const char* kUsage = R"(usage: gpurota-leader --state-dir DIR [--budgets FILE] [--cancel-all]

Keeps a cluster's queue and ledger, and decides which jobs run. It stays in the foreground.

  --state-dir DIR  holds the ledger, and leader.sock, to which agents connect
  --budgets FILE   the first budgets; ignored once the ledger has some
  --cancel-all     record that every job is cancelled, and exit
)";

struct Arguments {
  std::string directory;
  std::string budgets;
  bool cancel_all = false;
};

ServiceOptions options_for(const Arguments& arguments) {
  std::random_device random;
  return {.ledger_path = arguments.directory + "/ledger.sqlite",
          .budgets_path = arguments.budgets,
          .boot = std::string(trim(read_file("/proc/sys/kernel/random/boot_id").value_or(""))),
          .new_cluster_id = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random())};
}

Result<> serve(const std::string& directory, Service service, const ServiceOptions& options) {
  EventLoop loop;
  const std::string socket = directory + "/leader.sock";
  const std::string pid_file = directory + "/pid";
  Server server(loop, std::move(service), options, TRY(listen_unix(socket, 0600)));
  const Subscription signals = loop.on_signals({SIGTERM, SIGINT}, [&] { loop.stop(); });
  TRY(replace_file(pid_file, fmt::format("{}\n", ::getpid()), 0644));
  loop.run();
  server.save();
  ::unlink(socket.c_str());
  ::unlink(pid_file.c_str());
  return {};
}

Result<> run(Arguments arguments) {
  arguments.directory = TRY(absolute_path(arguments.directory));
  TRY(make_directories(arguments.directory, 0755));
  const auto lock = try_lock(arguments.directory + "/lock");
  if (!lock && lock.error().os_code == EWOULDBLOCK) {
    return fail("another leader is running on {}; stop it first", arguments.directory);
  }
  if (!lock) return lock.error();
  const ServiceOptions options = options_for(arguments);
  Service service = TRY(Service::open(options, read_clocks()));
  if (!arguments.cancel_all) return serve(arguments.directory, std::move(service), options);
  service.cancel_all(read_clocks());
  if (const auto failure = service.flush(read_clocks()).failure) return *failure;
  return {};
}

}  // namespace
}  // namespace gpurota::leader

int main(int argc, char** argv) {
  using namespace gpurota;
  const std::array<option, 6> options{{{"state-dir", required_argument, nullptr, 'd'},
                                       {"budgets", required_argument, nullptr, 'b'},
                                       {"cancel-all", no_argument, nullptr, 'c'},
                                       {"help", no_argument, nullptr, 'h'},
                                       {"version", no_argument, nullptr, 'v'}}};
  leader::Arguments arguments;
  for (int letter; (letter = ::getopt_long(argc, argv, "h", options.data(), nullptr)) != -1;) {
    if (letter == '?') return proto::kExitRefused;
    if (letter == 'd') arguments.directory = optarg;
    if (letter == 'b') arguments.budgets = optarg;
    if (letter == 'c') arguments.cancel_all = true;
    if (letter == 'h' || letter == 'v') {
      fmt::print("{}", letter == 'h' ? leader::kUsage : fmt::format("gpurota-leader {}\n", version()));
      return 0;
    }
  }
  if (arguments.directory.empty() || optind != argc) {
    fmt::print(stderr, "{}", leader::kUsage);
    return proto::kExitRefused;
  }
  log::set_up("gpurota-leader");
  // A full disk or a closed log is an error to handle, and no reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const auto done = leader::run(arguments);
  if (!done) log::error("{}", done.error().message);
  return done ? 0 : proto::kExitOwnFailure;
}
