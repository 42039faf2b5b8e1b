// What the shim costs a launch and a program's start, each beside the same without it.
#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cstdlib>

#include "agent/gate.h"
#include "base/files.h"
#include "base/nvidia/cuda_abi.h"
#include "base/process.h"
#include "proto/control_page.h"

extern "C" gpurota::cuda::cuLaunchKernel_fn cuLaunchKernel;
extern "C" gpurota::cuda::cuGetProcAddress_v2_fn cuGetProcAddress_v2;

namespace gpurota {
namespace {

constexpr const char* kInside = "GPUROTA_BENCH_UNDER_SHIM";

void* ungated() { return dlsym(RTLD_DEFAULT, "ungated_launch"); }
void* by_linking() { return reinterpret_cast<void*>(cuLaunchKernel); }
void* by_get_proc_address() {
  void* function = nullptr;
  cuGetProcAddress_v2("cuLaunchKernel", &function, 4000, 0, nullptr);
  return function;
}

/// Read the CPU column: it is one launch's share, even with more threads than cores.
void launch(benchmark::State& state, void* (*find)()) {
  auto* function = reinterpret_cast<cuda::cuLaunchKernel_fn*>(find());
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(function(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  }
}

BENCHMARK_CAPTURE(launch, no_shim, ungated)->Threads(1)->Threads(8);
BENCHMARK_CAPTURE(launch, linked, by_linking)->Threads(1)->Threads(8);
BENCHMARK_CAPTURE(launch, get_proc_address, by_get_proc_address)->Threads(1)->Threads(8);

/// Read the Time column.
void start_program(benchmark::State& state, const char* preload) {
  auto environment = current_environment();
  set_variable(environment, "LD_PRELOAD", preload);
  const std::vector<std::string> command = {"/bin/true"};
  const auto argv = c_strings(command);
  const auto envp = c_strings(environment);
  for ([[maybe_unused]] auto _ : state) {
    pid_t child = 0;
    if (posix_spawn(&child, argv[0], nullptr, nullptr, argv.data(), envp.data()) != 0) {
      return state.SkipWithError("cannot start /bin/true");
    }
    waitpid(child, nullptr, 0);
  }
}

BENCHMARK_CAPTURE(start_program, no_shim, "")->UseRealTime()->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(start_program, shim, GPUROTA_SHIM)->UseRealTime()->Unit(benchmark::kMicrosecond);

Result<int> run_again_under_shim(const std::vector<std::string>& arguments) {
  const TempDirectory directory = TRY(TempDirectory::create("/tmp/gpurota-bench-"));
  const std::string page = directory.path() + "/control";
  TRY(TRY(Gate::create(page, getuid(), getgid())).open());
  SpawnOptions options{
      .argv = arguments, .environment = current_environment(), .descriptors = {{1, 1}, {2, 2}}};
  options.argv[0] = TRY(read_link("/proc/self/exe"));
  set_variable(*options.environment, kInside, "1");
  set_variable(*options.environment, "LD_PRELOAD", GPUROTA_SHIM);
  set_variable(*options.environment, control::kPathVariable, page);
  return TRY(spawn(options)).reap();
}

}  // namespace
}  // namespace gpurota

int main(int argc, char** argv) {
  if (std::getenv(gpurota::kInside) == nullptr) {
    const auto status = gpurota::run_again_under_shim({argv, argv + argc});
    if (!status) fmt::print(stderr, "{}\n", status.error().message);
    return status.value_or(1);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
