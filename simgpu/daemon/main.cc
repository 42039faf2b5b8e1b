// gpurota-simgpu: runs a simulated host's daemon, or injects a fault into one.
#include <cstdio>

#include "base/ranges.h"
#include "simgpu/daemon/arguments.h"
#include "simgpu/daemon/commands.h"

namespace gpurota::simgpu {
namespace {

constexpr std::string_view kUsage = R"(Simulated NVIDIA GPUs.

gpurota-simgpu serve --devices D --gpus N --gpu-memory SIZE [--driver-version 580.65.06] [--model NAME]
                     [--gpu-pairs visible|all] [--persistence on|off] [--reserved-memory SIZE]
                     [--nvlink switch|pairs|none] [--clique N]
gpurota-simgpu inject --dir DIR HOST GPU_INDEX xid N [permanent]
gpurota-simgpu inject --dir DIR HOST GPU_INDEX TROUBLE [permanent]
gpurota-simgpu inject --dir DIR HOST GPU_INDEX fault CALL error CODE|hang|crash|terminal [--count N]
gpurota-simgpu inject --dir DIR HOST GPU_INDEX clear
gpurota-simgpu reset --dir DIR HOST [GPU_INDEX|UUID]
gpurota-simgpu reboot --dir DIR HOST

TROUBLE is ecc, row-remap, row-remap-failure, nvlink, nvlink-asleep, nvlink-down, nvlink-lossy, throttling, imex,
unmetered, silent or lost. It lasts, as a fatal Xid does, until a reset; for a lost GPU, until a reboot; and if
it is permanent, until clear.
CALL is lock, checkpoint, restore or unlock. A fault strikes every such call until clear, or the next N.
Programs use a host's GPUs with LD_LIBRARY_PATH=.../lib/simgpu and GPUROTA_SIMGPU_DIR=D.
)";

Result<> run(int argc, char** argv) {
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  if (contains(words, "--help") || contains(words, "-h")) {
    fmt::print("{}", kUsage);
    return {};
  }
  const size_t command =
      TRY(one_of("the command", words.empty() ? "" : words[0], {"serve", "inject", "reset", "reboot"}));
  if (command >= 2) return reset(argc - 1, argv + 1, command == 2 ? Verb::kReset : Verb::kReboot);
  return command == 0 ? serve(argc - 1, argv + 1) : inject(argc - 1, argv + 1);
}

}  // namespace
}  // namespace gpurota::simgpu

int main(int argc, char** argv) {
  const auto result = gpurota::simgpu::run(argc, argv);
  if (result) return 0;
  fmt::print(stderr, "gpurota-simgpu: {}\n", result.error().message);
  return 2;
}
