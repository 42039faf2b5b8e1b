#include "cli/selftest/slices.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "base/install.h"
#include "base/text.h"
#include "cli/selftest/slice_figures.h"
#include "cli/views/host.h"
#include "cli/views/job.h"
#include "proto/names.h"

namespace gpurota::cli::selftest {
namespace {

constexpr Seconds kPatience{75};
/// A trial that shows no slicing, as it can on a loaded host, is tried again for longer.
constexpr int kTrialSeconds[] = {2, 8};
/// With no slicing, work overlaps nearly all of the time, or the hardware splits it evenly: 20 points off.
constexpr double kMostOverlap = 25;
constexpr double kMostShareError = 15;

Finding finding_of(const std::vector<SliceFigure>& figures) {
  Finding finding;
  std::vector<std::string> parts;
  for (const SliceFigure& figure : figures) {
    parts.push_back(figure.describe());
    std::string key = figure.name + " " + (figure.unit == "%" ? "percent" : figure.unit);
    std::replace(key.begin(), key.end(), ' ', '_');
    finding.figures.emplace_back(key, figure.value);
  }
  finding.detail = join(parts, "; ");
  return finding;
}

class Checks {
 public:
  explicit Checks(Rig& rig) : rig_(rig) {}

  /// Whatever became of a check, the next one needs the GPUs.
  Finding conclude(const Result<Finding>& finding) {
    for (const uint64_t job : std::exchange(jobs_, {}))
      (void)rig_.client().cancel(job, rig_.within(kPatience, "a cancel"));
    return finding ? *finding : failed(finding.error().message);
  }

  Result<Finding> cost() {
    const std::vector<std::string> argv{spin_, "--empty-calls", "200000"};
    const double bare = TRY(time_of_call(TRY(rig_.run_alone(argv, kPatience))));
    const double gated = TRY(time_of_call(TRY(output_of(TRY(submit(argv))))));
    const Seconds start = TRY(time_of_start(installed_path("lib/libgpurota.so"))) - TRY(time_of_start(""));
    return finding_of({{"launch", std::max(0.0, gated - bare), "ns", 0, 10},
                       {"start", std::max(0.0, 1e3 * start.count()), "ms", 0, 1}});
  }

  Result<Finding> share(const SliceTrial& trial, int seconds) {
    // The jobs must have one GPU to go to.
    for (int other = 1; other < rig_.host().gpus_size(); ++other)
      TRY(await_start(TRY(submit({"sleep", "3600"}))));
    double alone = 1;
    if (trial.kind != SliceTrial::kShares)
      alone = busy_part(parse_trace(TRY(rig_.run_alone(command(trial.second, 0.5), kPatience))));
    const uint64_t first = TRY(submit(command(trial.first, seconds), terms(trial.first)));
    const uint64_t second = TRY(submit(command(trial.second, seconds), terms(trial.second)));
    const Trace of_first = parse_trace(TRY(output_of(first)));
    const std::vector<SliceFigure> figures =
        TRY(trial.figures(of_first, parse_trace(TRY(output_of(second))), alone));

    Finding finding = finding_of(figures);
    const bool unfair = trial.kind == SliceTrial::kShares &&
                        std::abs(figures[1].value - trial.first.weight) > kMostShareError;
    if (unfair || figures[0].value > kMostOverlap) finding.verdict = Finding::kFailed;
    return finding;
  }

 private:
  [[nodiscard]] std::vector<std::string> command(const SpinJob& job, double seconds) const {
    std::vector<std::string> argv{spin_, "--seconds", fmt::format("{}", seconds)};
    argv.insert(argv.end(), job.options.begin(), job.options.end());
    return argv;
  }

  [[nodiscard]] proto::JobSpec terms(const SpinJob& job) const {
    proto::JobSpec spec;
    spec.set_share_gpu(true);
    spec.set_weight(job.weight);
    spec.set_gpu_memory_bytes(rig_.host().gpus(0).memory_bytes() / 4);
    if (job.serve) spec.set_job_class(proto::CLASS_SERVE);
    return spec;
  }

  Result<uint64_t> submit(const std::vector<std::string>& argv, const proto::JobSpec& extra = {}) {
    return jobs_.emplace_back(TRY(rig_.submit(argv, extra)).id());
  }

  Result<proto::JobView> await(uint64_t id, const char* what, bool (*condition)(proto::JobState)) {
    proto::JobView job;
    TRY(rig_.await(kPatience, what, [&]() -> Result<bool> {
      job = TRY(rig_.client().show(id, kBrief, [&] { return rig_.may_go_on(); }));
      return condition(job.state());
    }));
    return job;
  }

  Result<> await_start(uint64_t id) {
    TRY(await(id, "a job to start", [](proto::JobState state) { return state != proto::STATE_PENDING; }));
    return {};
  }

  Result<std::string> output_of(uint64_t id) {
    const proto::JobView job =
        TRY(await(id, "a job to end", [](proto::JobState state) { return proto::has_ended(state); }));
    std::string output = read_file(job.spec().output()).value_or("");
    if (job.state() == proto::STATE_COMPLETED) return output;
    return fail("{}; it printed: {}", describe_state(job), output.substr(0, 500));
  }

  static Result<double> time_of_call(const std::string& output) {
    const auto words = split(output, " \n");
    const auto time = words.size() >= 2 ? parse_number<double>(words.back()) : std::nullopt;
    if (!time) return fail("gpurota-spin printed no time: {}", output);
    return *time;
  }

  /// The quickest of many, of a program that uses no CUDA.
  static Result<Seconds> time_of_start(const std::string& preload) {
    const SpawnOptions options{.argv = {"/bin/true"}, .environment = std::vector{"LD_PRELOAD=" + preload}};
    Seconds best = Seconds::max();
    for (int round = 0; round < 30; ++round) {
      const Seconds began = monotonic_now();
      TRY(spawn(options)).reap();
      best = std::min(best, monotonic_now() - began);
    }
    return best;
  }

  const std::string spin_ = installed_path("bin/gpurota-spin");
  Rig& rig_;
  std::vector<uint64_t> jobs_;
};

}  // namespace

void check_slices(Rig& rig, Report& report) {
  if (const proto::Check* shim = find_check(rig.host().diagnosis(), "shim"); shim != nullptr && !shim->ok())
    return report.add("slices", skipped("this host has no shim: " + shim->detail()));
  Checks checks(rig);
  if (rig.may_go_on()) report.add("shim/cost", checks.conclude(checks.cost()));
  for (const SliceTrial& trial : slice_trials()) {
    if (!rig.may_go_on()) return;
    Finding finding;
    for (const int seconds : kTrialSeconds) {
      finding = checks.conclude(checks.share(trial, seconds));
      if (finding.verdict == Finding::kPassed || !rig.may_go_on()) break;
    }
    report.add("slices/" + trial.name, finding);
  }
}

}  // namespace gpurota::cli::selftest
