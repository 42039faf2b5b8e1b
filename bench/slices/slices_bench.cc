// Runs selftest's slicing trials on the simulated GPU, and judges them by that GPU's record.
// usage: slices_bench [SECONDS [TRIAL...]]
#include <fcntl.h>

#include <algorithm>

#include "agent/slicing/slicer.h"
#include "base/install.h"
#include "base/text.h"
#include "cli/selftest/slice_figures.h"
#include "tests/agent/slicing/host.h"

namespace gpurota {
namespace {

using namespace cli::selftest;

class Run {
 public:
  Run(const test::SimulatedHost& host, uint64_t job, const SpinJob& spec, const std::string& seconds,
      bool with_shim)
      : host_(host), job_(job), log_(*open_file(log_path(), O_WRONLY | O_CREAT | O_TRUNC)) {
    std::vector<std::string> argv{installed_path("bin/gpurota-spin"), "--seconds", seconds};
    argv.insert(argv.end(), spec.options.begin(), spec.options.end());
    child_.emplace(SpawnOptions{.argv = argv,
                                .environment = host.environment(job, host.gpus(), with_shim),
                                .descriptors = {{1, log_.get()}, {2, 2}}});
  }

  void finish() const { (void)child_->process.ended(Seconds(4000)); }

  [[nodiscard]] Trace own_trace() const { return parse_trace(*read_file(log_path())); }

  /// The program says only when it asked. The record says when each launch's kernels ran.
  [[nodiscard]] Trace recorded_trace() const {
    const Trace own = own_trace();
    const std::vector<test::Kernel> kernels = host_.kernels(job_);
    Trace trace;
    for (size_t index = 0; index < kernels.size() && !own.empty(); ++index)
      trace.push_back(
          {own[index * own.size() / kernels.size()].asked, kernels[index].start, kernels[index].end});
    return trace;
  }

 private:
  [[nodiscard]] std::string log_path() const { return host_.file(fmt::format("log-{}", job_)); }

  const test::SimulatedHost& host_;
  uint64_t job_;
  Fd log_;
  std::optional<test::Child> child_;
};

void show(std::string_view source, const Result<std::vector<SliceFigure>>& figures) {
  std::vector<std::string> parts;
  for (const SliceFigure& figure : figures.value_or({})) parts.push_back(figure.describe());
  fmt::print("  {:<12}{}\n", source, figures ? join(parts, "; ") : figures.error().message);
}

Result<> measure(const SliceTrial& trial, const std::string& seconds) {
  const test::SimulatedHost host;
  const Run alone(host, 3, trial.second, "1", false);
  alone.finish();

  agent::Slicer slicer;
  for (const auto& [job, spec] : {std::pair(1U, trial.first), std::pair(2U, trial.second)})
    TRY(slicer.seat({job, host.gpus(), true, spec.weight, spec.serve}, host.gate(job)));
  const Run first(host, 1, trial.first, seconds, true);
  const Run second(host, 2, trial.second, seconds, true);
  first.finish();
  second.finish();

  const double busy = busy_part(alone.recorded_trace());
  fmt::print("{} (simulated; alone and with no shim, the second job keeps the GPU {:.1f}% busy)\n",
             trial.name, 100 * busy);
  show("record:", trial.figures(first.recorded_trace(), second.recorded_trace(), busy));
  show("own events:", trial.figures(first.own_trace(), second.own_trace(), busy_part(alone.own_trace())));
  for (const uint64_t job : {1, 2}) {
    double worked = 0;
    for (const test::Kernel& kernel : host.kernels(job)) worked += kernel.end - kernel.start;
    const agent::SliceFigures figures = slicer.unseat(job).value_or(agent::SliceFigures());
    fmt::print("  job {}:      held {:.3f} s, busy {:.3f} s by the shim and {:.3f} s by the record\n", job,
               figures.sliced.count(), figures.busy.count(), worked);
  }
  return {};
}

}  // namespace
}  // namespace gpurota

int main(int argc, char** argv) {
  const std::vector<std::string> names(argv + std::min(argc, 2), argv + argc);
  for (const auto& trial : gpurota::cli::selftest::slice_trials()) {
    if (!names.empty() && std::find(names.begin(), names.end(), trial.name) == names.end()) continue;
    const auto measured = gpurota::measure(trial, argc > 1 ? argv[1] : "10");
    if (measured) continue;
    fmt::print(stderr, "slices_bench: {}\n", measured.error().message);
    return 1;
  }
}
