// Sets a host up from its options, and serves it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <thread>

#include "base/event_loop.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "base/unix_socket.h"
#include "simgpu/daemon/arguments.h"
#include "simgpu/daemon/commands.h"
#include "simgpu/daemon/devices.h"
#include "simgpu/daemon/host.h"
#include "simgpu/nvml_hold.h"
#include "simgpu/wiring.h"

namespace gpurota::simgpu {
namespace {

int cuda_version_of(unsigned driver) {
  if (driver >= 580) return 13000;
  if (driver >= 575) return 12090;
  if (driver >= 570) return 12080;
  return driver >= 550 ? 12040 : 12000;
}

Result<HostInfo> describe_host(const Arguments& arguments) {
  HostInfo host;
  host.gpu_count = TRY(number_in("--gpus", TRY(arguments.required("gpus")), 1, kMaxGpus));
  host.gpu_bytes = TRY(parse_size(TRY(arguments.required("gpu-memory")))).count;
  if (host.gpu_bytes < mebibytes(4).count) return fail("--gpu-memory must be at least 4M");
  host.context_bytes = mebibytes(std::clamp<uint64_t>(host.gpu_bytes / 64 >> 20, 2, 512)).count;
  const Bytes reserved = TRY(parse_size(arguments.optional("reserved-memory", "0M")));
  if (reserved > gibibytes(16)) return fail("--reserved-memory must be at most 16G");
  host.reserved_mebibytes = static_cast<uint16_t>(reserved.count >> 20);
  const std::string driver = arguments.optional("driver-version", "580.65.06");
  const auto major = parse_number<unsigned>(std::string_view(driver).substr(0, driver.find('.')));
  if (!major || driver.find_first_not_of("0123456789.") != std::string::npos) {
    return fail("--driver-version must look like 580.65.06, not '{}'", driver);
  }
  host.driver_version.set(driver);
  host.driver_major = *major;
  host.cuda_version = cuda_version_of(*major);
  host.model.set(arguments.optional("model", "Simulated GPU"));
  host.pairs_name_all =
      TRY(one_of("--gpu-pairs", arguments.optional("gpu-pairs", "visible"), {"visible", "all"})) == 1;
  host.persistence =
      TRY(one_of("--persistence", arguments.optional("persistence", "on"), {"off", "on"})) == 1;
  return host;
}

Result<Wiring> describe_wiring(const Arguments& arguments) {
  Wiring wiring;
  wiring.links = static_cast<NvLinks>(
      TRY(one_of("--nvlink", arguments.optional("nvlink", "switch"), {"switch", "pairs", "none"})));
  wiring.clique = TRY(number_in("--clique", arguments.optional("clique", "0"), 0, 32767));
  if (wiring.clique != 0 && wiring.links != NvLinks::kSwitch) return fail("--clique needs --nvlink switch");
  return wiring;
}

void serve_until_signalled(EventLoop& loop, const Fd& listener, const std::shared_ptr<Host>& host) {
  const Subscription accepting = loop.on_readable(listener.get(), [&] {
    Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket) std::thread([host, socket = std::move(socket)] { host->serve(socket); }).detach();
  });
  loop.run();
}

}  // namespace

Result<> serve(int argc, char** argv) {
  const Arguments arguments =
      TRY(parse_arguments(argc, argv,
                          {"devices", "gpus", "gpu-memory", "driver-version", "model", "gpu-pairs",
                           "persistence", "nvlink", "clique", "reserved-memory"}));
  if (!arguments.words.empty()) return fail("unexpected argument '{}'; see --help", arguments.words[0]);
  const std::string directory = TRY(arguments.required("devices"));
  HostInfo info = TRY(describe_host(arguments));
  const Wiring wiring = TRY(describe_wiring(arguments));

  // Every user may use the GPUs, and each process of theirs takes a descriptor here.
  ::umask(0);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  TRY(make_directories(directory, 0755));
  const auto lock = try_lock(directory + "/lock");
  if (!lock && lock.error().os_code == EWOULDBLOCK)
    return fail("another daemon already serves {}", directory);
  if (!lock) return lock.error();
  ::unlink((directory + "/pid").c_str());
  TRY(replace_file(directory + kWiringFile, {reinterpret_cast<const char*>(&wiring), sizeof wiring}, 0644));
  TRY(create_devices(directory, info));
  const Fd control = TRY(open_file(directory + kControlFile, O_RDWR));
  void* page = ::mmap(nullptr, sizeof(ControlFile), PROT_READ | PROT_WRITE, MAP_SHARED, control.get(), 0);
  if (page == MAP_FAILED) return fail_errno("cannot map {}{}", directory, kControlFile);
  Fd users = TRY(open_file(directory + kNvmlFile, O_RDWR));
  const auto host = std::make_shared<Host>(*static_cast<ControlFile*>(page), std::move(users),
                                           TRY(Record::open(directory, info)));
  const Fd listener = TRY(listen_unix(directory + kSocketFile, 0666));

  EventLoop loop;
  const Subscription ending = loop.on_signals({SIGTERM, SIGINT}, [&] { loop.stop(); });
  TRY(replace_file(directory + "/pid", fmt::format("{}\n", getpid()), 0644));
  serve_until_signalled(loop, listener, host);
  ::unlink((directory + kSocketFile).c_str());
  ::unlink((directory + "/pid").c_str());
  return {};
}

}  // namespace gpurota::simgpu
