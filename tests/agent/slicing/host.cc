#include "tests/agent/slicing/host.h"

#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "base/install.h"
#include "base/text.h"

namespace gpurota::test {
namespace {

template <class T>
T need(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

/// The value of a field in a line of the record, none of whose values has a comma.
std::string_view field(std::string_view line, std::string_view name) {
  const size_t at = line.find(fmt::format("\"{}\":", name));
  if (at == std::string_view::npos) return {};
  line.remove_prefix(at + name.size() + 3);
  line = line.substr(0, line.find_first_of(",}"));
  return line.starts_with('"') ? line.substr(1, line.size() - 2) : line;
}

}  // namespace

Child::Child(const SpawnOptions& options) : process(need(spawn(options))) {}

Child::~Child() {
  process.signal(SIGKILL);
  process.reap();
}

SimulatedHost::SimulatedHost(int gpus)
    : directory_(need(TempDirectory::create(get_variable(current_environment(), "TMPDIR").value_or("/tmp") +
                                            "/gpurota-slices-"))),
      daemon_({.argv = {installed_path("bin/gpurota-simgpu"), "serve", "--devices", file("dev"), "--gpus",
                        std::to_string(gpus), "--gpu-memory", "256M"}}) {
  if (!wait_until([&] { return path_exists(file("dev/pid")); }, Seconds(60)))
    throw std::runtime_error("the simulated GPU did not start");
  const std::string uuids = need(read_file(file("dev/uuids")));
  for (const std::string_view uuid : split(uuids, "\n")) gpus_.emplace_back(uuid);
  setenv("GPUROTA_SIMGPU_DIR", file("dev").c_str(), 1);
  if (dlopen(installed_path("lib/simgpu/libnvidia-ml.so.1").c_str(), RTLD_NOW) == nullptr)
    throw std::runtime_error(dlerror());
}

std::string SimulatedHost::page(uint64_t job) const { return file(fmt::format("control-{}", job)); }

Gate SimulatedHost::gate(uint64_t job) const {
  return need(path_exists(page(job)) ? Gate::attach(page(job)) : Gate::create(page(job), getuid(), getgid()));
}

std::vector<std::string> SimulatedHost::environment(uint64_t job, const std::vector<std::string>& gpus,
                                                    bool with_shim) const {
  std::vector<std::string> environment = current_environment();
  set_variable(environment, "LD_LIBRARY_PATH", installed_path("lib/simgpu"));
  set_variable(environment, "LD_PRELOAD", with_shim ? installed_path("lib/libgpurota.so") : "");
  set_variable(environment, control::kPathVariable, page(job));
  set_variable(environment, "GPUROTA_DEVICE_DIR", file("dev"));
  set_variable(environment, "GPUROTA_JOB_ID", std::to_string(job));
  set_variable(environment, "CUDA_VISIBLE_DEVICES", join(gpus, ","));
  return environment;
}

std::vector<Kernel> SimulatedHost::kernels(uint64_t job) const {
  const std::string record = need(read_file(file("dev/record.jsonl")));
  const std::string mark = fmt::format(R"("job":"{}")", job);
  std::vector<Kernel> kernels;
  for (const std::string_view line : split(record, "\n")) {
    if (line.find(mark) == std::string_view::npos || !line.ends_with('}') || field(line, "kind") != "kernel")
      continue;
    kernels.push_back({std::string(field(line, "gpu")), parse_number<double>(field(line, "start")).value(),
                       parse_number<double>(field(line, "end")).value()});
  }
  std::sort(kernels.begin(), kernels.end(),
            [](const Kernel& a, const Kernel& b) { return a.start < b.start; });
  return kernels;
}

}  // namespace gpurota::test
