// gpurota-spin: an ordinary CUDA driver program that loads a GPU in a known way, and says when its work ran.
#include <algorithm>
#include <cstdio>
#include <limits>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "base/ranges.h"
#include "base/text.h"
#include "base/units.h"
#include "workloads/cuda_calls.h"
#include "workloads/spin_kernel.h"

namespace gpurota::spin {
namespace {

using namespace cuda;

constexpr std::string_view kUsage = R"(Loads a GPU with kernels of a known length, and says when they ran.

gpurota-spin [--seconds S] [--kernel-us N] [--queue N] [--graph N] [--every-ms MS]
gpurota-spin --empty-calls N

  --seconds S    how long to go on launching (1)
  --kernel-us N  the length of a kernel (500)
  --queue N      how many launches to keep queued (256)
  --graph N      launch graphs of N kernels
  --every-ms MS  act as a server: one launch at a time, at random moments this far apart on average

At the end it prints `work ASKED START END` for each launch, in Unix seconds.

With --empty-calls it makes N launches that name no kernel, which the driver refuses at once, and prints
`call NANOSECONDS`: the cost of the way to the driver, in the quickest of 20 rounds.
)";

struct Options {
  double seconds = 1;
  double kernel_us = 500;
  double queue = 256;
  double graph = 0;
  double every_ms = 0;
  double empty_calls = 0;
};

Result<Options> parse_options(const std::vector<std::string_view>& words) {
  struct Range {
    double* value;
    double least;
    double most;
  };
  Options options;
  const std::map<std::string_view, Range> known{{"--seconds", {&options.seconds, 0, 3600}},
                                                {"--kernel-us", {&options.kernel_us, 1, 60e6}},
                                                {"--queue", {&options.queue, 1, 4096}},
                                                {"--graph", {&options.graph, 1, 4096}},
                                                {"--empty-calls", {&options.empty_calls, 1, 1e9}},
                                                {"--every-ms", {&options.every_ms, 0.001, 60e3}}};
  for (size_t index = 0; index < words.size(); index += 2) {
    const auto option = known.find(words[index]);
    if (option == known.end()) return fail("unknown option {}; see --help", words[index]);
    const auto [value, least, most] = option->second;
    const auto number = index + 1 < words.size() ? parse_number<double>(words[index + 1]) : std::nullopt;
    if (!number || !(*number >= least && *number <= most))
      return fail("{} needs a number from {} to {}", words[index], least, most);
    *value = *number;
  }
  if (options.every_ms > 0) options.queue = 1;
  return options;
}

/// A moment by the GPU's clock, in seconds since the first event, and how far the host's clock was ahead
/// then.
struct Anchor {
  double on_gpu = 0;
  double offset = std::numeric_limits<double>::infinity();
};

class Spinner {
 public:
  Spinner(const CudaDriver& driver, const Options& options) : driver_(driver), options_(options) {}

  Result<> run() {
    TRY(prepare());
    if (options_.empty_calls > 0) return time_empty_calls();
    const Anchor first = TRY(anchor());
    const size_t skipped = ends_.size();
    const std::vector<double> asked = TRY(load());
    const Anchor last = TRY(anchor());
    const double drift = (last.offset - first.offset) / std::max(last.on_gpu - first.on_gpu, 1e-3);
    const double length = options_.kernel_us / 1e6 * std::max(static_cast<int>(options_.graph), 1);
    for (size_t index = 0; index < asked.size(); ++index) {
      const double on_gpu = ends_[skipped + index];
      const double end = on_gpu + first.offset + drift * (on_gpu - first.on_gpu);
      fmt::print("work {:.6f} {:.6f} {:.6f}\n", asked[index], end - length, end);
    }
    return {};
  }

 private:
  Result<> prepare() {
    CUmodule module = nullptr;
    CUDA(driver_, cuInit, 0);
    TRY(enter_context(driver_, 0));
    CUDA(driver_, cuModuleLoadData, &module, kPtx);
    CUDA(driver_, cuModuleGetFunction, &kernel_, module, kKernel);
    CUDA(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    events_.resize(static_cast<size_t>(options_.queue) + 1);
    for (CUevent& event : events_) CUDA(driver_, cuEventCreate, &event, CU_EVENT_BLOCKING_SYNC);
    if (options_.graph == 0) return {};
    CUgraph graph = nullptr;
    CUDA(driver_, cuStreamBeginCapture_v2, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (int count = 0; count < static_cast<int>(options_.graph); ++count) TRY(launch());
    CUDA(driver_, cuStreamEndCapture, stream_, &graph);
    CUDA(driver_, cuGraphInstantiateWithFlags, &graph_, graph, 0);
    return {};
  }

  Result<> launch() {
    auto nanoseconds = static_cast<uint64_t>(options_.kernel_us * 1e3);
    void* arguments[] = {&nanoseconds};
    if (graph_ != nullptr) {
      CUDA(driver_, cuGraphLaunch, graph_, stream_);
    } else {
      CUDA(driver_, cuLaunchKernel, kernel_, 1, 1, 1, 1, 1, 1, 0, stream_, arguments, nullptr);
    }
    return {};
  }

  Result<> time_empty_calls() {
    constexpr int kRounds = 20;
    const int calls = static_cast<int>(options_.empty_calls / kRounds) + 1;
    TRY(launch());
    Seconds best = Seconds::max();
    for (int round = 0; round < kRounds; ++round) {
      const Seconds began = monotonic_now();
      for (int call = 0; call < calls; ++call)
        driver_.cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, stream_, nullptr, nullptr);
      best = std::min(best, monotonic_now() - began);
    }
    fmt::print("call {:.2f}\n", best.count() * 1e9 / calls);
    return {};
  }

  [[nodiscard]] CUevent event(size_t number) const { return events_[number % events_.size()]; }

  Result<> mark() {
    CUDA(driver_, cuEventRecord, event(marks_++), stream_);
    return {};
  }

  /// Waits until at most `queued` marks are left. Each is timed from the last, as a float has few digits.
  Result<> collect(size_t queued) {
    while (marks_ - ends_.size() > queued) {
      const size_t number = ends_.size();
      float milliseconds = 0;
      CUDA(driver_, cuEventSynchronize, event(number));
      if (number > 0) CUDA(driver_, cuEventElapsedTime, &milliseconds, event(number - 1), event(number));
      ends_.push_back((number > 0 ? ends_.back() : 0) + static_cast<double>(milliseconds) / 1e3);
    }
    return {};
  }

  /// The host can only see an event late, so the quickest of several tries is the nearest.
  Result<Anchor> anchor() {
    Anchor best;
    for (int tries = 0; tries < 50; ++tries) {
      TRY(mark());
      CUDA(driver_, cuStreamSynchronize, stream_);
      const double seen = unix_now();
      TRY(collect(0));
      if (seen - ends_.back() < best.offset) best = {ends_.back(), seen - ends_.back()};
    }
    return best;
  }

  /// Returns when each launch was asked for.
  Result<std::vector<double>> load() {
    std::vector<double> asked;
    std::minstd_rand random{std::random_device{}()};
    std::uniform_real_distribution<double> spread(0.5, 1.5);
    Seconds next = monotonic_now();
    for (const Seconds end = next + Seconds(options_.seconds); monotonic_now() < end;) {
      next += Seconds(options_.every_ms / 1e3 * spread(random));
      std::this_thread::sleep_for(next - monotonic_now());
      asked.push_back(unix_now());
      TRY(launch());
      TRY(mark());
      TRY(collect(events_.size() - 2));
    }
    TRY(collect(0));
    return asked;
  }

  const CudaDriver& driver_;
  const Options& options_;
  CUfunction kernel_ = nullptr;
  CUstream stream_ = nullptr;
  CUgraphExec graph_ = nullptr;
  std::vector<CUevent> events_;
  size_t marks_ = 0;
  /// Of each mark, by the GPU's clock.
  std::vector<double> ends_;
};

Result<> run(const Options& options) {
  const CudaDriver driver = TRY(CudaDriver::load());
  return Spinner(driver, options).run();
}

}  // namespace
}  // namespace gpurota::spin

int main(int argc, char** argv) {
  using namespace gpurota;
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  if (contains(words, "--help")) {
    fmt::print("{}", spin::kUsage);
    return 0;
  }
  const auto options = spin::parse_options(words);
  const Result<> ran = options ? spin::run(*options) : options.error();
  if (ran) return 0;
  fmt::print(stderr, "gpurota-spin: {}\n", ran.error().message);
  return options ? 1 : 2;
}
