// The commands that break and mend the GPUs of a running daemon.
#include <algorithm>

#include "base/text.h"
#include "simgpu/daemon/arguments.h"
#include "simgpu/daemon/commands.h"
#include "simgpu/health.h"
#include "simgpu/link.h"

namespace gpurota::simgpu {
namespace {

/// `words` follow the GPU's index.
Result<Request> parse_injection(const std::vector<std::string>& words) {
  if (words == std::vector<std::string>{"clear"} || words == std::vector<std::string>{"fault", "clear"}) {
    return Request{.verb = Verb::kClearFaults};
  }
  const auto* trouble = std::find(kTroubleNames, std::end(kTroubleNames), words[0]);
  const bool permanent = words.back() == "permanent";
  const bool is_xid = words[0] == "xid";
  if (trouble != std::end(kTroubleNames) && words.size() == 1U + (is_xid ? 1 : 0) + (permanent ? 1 : 0)) {
    Request request{.verb = Verb::kAfflict, .bytes = permanent ? 1U : 0U};
    request.number = trouble - kTroubleNames;
    if (is_xid) request.code = TRY(number_in("the Xid", words[1], 1, 999));
    return request;
  }
  if (words.size() < 3 || words[0] != "fault" || words.size() != (words[2] == "error" ? 4 : 3)) {
    return fail("cannot inject '{}'; give xid N, {}, fault CALL error CODE|hang|crash|terminal, or clear",
                join(words, " "), join(std::vector(kTroubleNames + 1, std::end(kTroubleNames)), ", "));
  }
  Request request{.verb = Verb::kInjectFault};
  request.call =
      static_cast<CheckpointCall>(TRY(one_of("the call", words[1], {kCallNames, std::end(kCallNames)})));
  request.fault =
      static_cast<Fault>(1 + TRY(one_of("the fault", words[2], {kFaultNames + 1, std::end(kFaultNames)})));
  if (request.fault == Fault::kError) request.code = TRY(number_in("the error code", words[3], 1, 999));
  return request;
}

Result<GpuSet> named_gpu(const HostInfo& host, const std::string& name) {
  for (unsigned gpu = 0; gpu < host.gpu_count; ++gpu) {
    if (name == std::to_string(gpu) || name == host.gpus[gpu].uuid_text.get()) return only(gpu);
  }
  return fail("this host has no GPU '{}'; give an index or a UUID", name);
}

}  // namespace

Result<> inject(int argc, char** argv) {
  const Arguments arguments = TRY(parse_arguments(argc, argv, {"dir", "count"}));
  const std::vector<std::string>& words = arguments.words;
  if (words.size() < 3) return fail("inject needs a host, a GPU's index and what to inject; see --help");
  const std::string directory = fmt::format("{}/{}/dev", TRY(arguments.required("dir")), words[0]);
  Request request = TRY(parse_injection({words.begin() + 2, words.end()}));
  if (arguments.options.contains("count")) {
    if (request.verb != Verb::kInjectFault) return fail("--count goes only with a fault");
    request.number = TRY(number_in("--count", arguments.options.at("count"), 1, 1000000));
  }
  const auto host = read_host(directory);
  if (!host) return fail("{} has no simulated GPUs; check --dir and the host's name", directory);
  request.gpu = TRY(number_in("the GPU's index", words[1], 0, static_cast<int>(host->gpu_count) - 1));
  const auto reply = ask_daemon(directory, request);
  if (!reply) return fail("no daemon serves {}; start it with gpurota up", directory);
  if (!reply->ok) return fail("only root and the user who runs the daemon may inject faults");
  return {};
}

Result<> reset(int argc, char** argv, Verb verb) {
  const Arguments arguments = TRY(parse_arguments(argc, argv, {"dir"}));
  const std::vector<std::string>& words = arguments.words;
  if (words.empty() || words.size() > (verb == Verb::kReset ? 2 : 1))
    return fail("give a host, and for a reset at most one GPU; see --help");
  const std::string directory = fmt::format("{}/{}/dev", TRY(arguments.required("dir")), words[0]);
  const auto host = read_host(directory);
  if (!host) return fail("{} has no simulated GPUs; check --dir and the host's name", directory);
  const GpuSet gpus = words.size() == 2 ? TRY(named_gpu(*host, words[1])) : ~GpuSet{0};
  const auto reply = ask_daemon(directory, {.verb = verb, .gpus = gpus});
  if (!reply) return fail("no daemon serves {}; start it with gpurota up", directory);
  if (reply->ok) return {};
  if (reply->code == 0) return fail("only root and the user who runs the daemon may reset GPUs");
  if (reply->number == 0) return fail("GPU {} has fallen off the bus, and needs a reboot", reply->gpu);
  return fail("GPU {} is in use by pid {}; end that first", reply->gpu, reply->number);
}

}  // namespace gpurota::simgpu
