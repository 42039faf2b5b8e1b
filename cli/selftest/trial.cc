#include "cli/selftest/trial.h"

#include <array>
#include <map>

#include "base/files.h"
#include "base/install.h"
#include "base/text.h"
#include "cli/local/daemon.h"
#include "cli/output.h"
#include "cli/views/host.h"
#include "cli/views/job.h"
#include "proto/names.h"

namespace gpurota::cli::selftest {

namespace {

/// For any one thing to happen: a start, a suspension, a resumption.
constexpr Seconds kPatience{75};
/// The driver gives memory back a little after the fact.
constexpr Seconds kSettleTime{10};
/// A job that ends before it can be suspended, as on a loaded host, is tried again with longer steps,
/// which later jobs keep.
constexpr std::array kStepTimes{Seconds(0.025), Seconds(0.1), Seconds(0.4), Seconds(1.2)};
/// A paused job is watched for this many steps' time.
constexpr int kStepsWatched = 20;
/// This many steps may have finished on the GPU and not yet have been printed: one for each thread.
constexpr size_t kStepsInFlight = 4;
/// What an idle GPU's figure may drift by. A context alone is several times as much.
constexpr Bytes kLeeway = mebibytes(64);
constexpr size_t kEvidenceLines = 25;

/// The agent's own words on the first of `checks` that is not ok.
std::optional<std::string> lacking(const proto::HostInfo& host, std::initializer_list<const char*> checks) {
  for (const char* name : checks) {
    const proto::Check* check = find_check(host.diagnosis(), name);
    if (check != nullptr && !check->ok())
      return fmt::format("this host has no {}: {}", name, check->detail());
  }
  return std::nullopt;
}

std::optional<std::string> reason_to_skip(const proto::HostInfo& host, Trial trial) {
  if (trial == Trial::kGate) return lacking(host, {"shim"});
  if (trial == Trial::kPark) return lacking(host, {"park"});
  if (trial == Trial::kStore) return lacking(host, {"park", "store"});
  if (host.gpus_size() < 2) return "it needs two idle GPUs of one model";
  // The agent risks its first move only from an image.
  return lacking(host, {"park", "move", "device-filter", "store"});
}

class Run {
 public:
  Run(Rig& rig, const Workload& workload, Seconds step) : rig_(rig), workload_(workload), step_(step) {}

  Result<Finding> carry_out(Trial trial, const std::string& digest, const std::optional<LinkRates>& link) {
    TRY(start());
    Finding finding = TRY(trial == Trial::kGate    ? pause()
                          : trial == Trial::kPark  ? park(link)
                          : trial == Trial::kStore ? store()
                                                   : move());
    TRY(finish(digest));
    finding.detail += "; same digest";
    return finding;
  }

  /// Whether the job had done its steps, or nearly, by the time that it could be suspended.
  [[nodiscard]] bool came_too_late() const { return too_late_; }

  [[nodiscard]] std::vector<std::string> evidence() {
    std::vector<std::string> lines;
    if (const auto job = rig_.client().show(job_.id(), {.outage = {}, .answer = Seconds(5)})) {
      lines.push_back(describe_state(*job));
      for (const proto::Obstacle& obstacle : job->obstacles())
        lines.push_back("obstacle: " + obstacle.cause());
      for (const proto::Stint& stint : job->stints()) {
        lines.push_back(fmt::format("stint on {}: {} {}", join(stint.gpus(), ","),
                                    proto::name_of(stint.ended_by()), stint.reason()));
      }
    }
    for (const std::string& line : last_lines(job_.spec().output(), kEvidenceLines)) {
      if (!line.starts_with("step ")) lines.push_back("job: " + line);
    }
    lines.push_back(fmt::format("job: did {} of {} steps", progress().steps, Workload::kSteps));
    for (const std::string& line : last_lines(rig_.agent_file("log"), kEvidenceLines)) {
      lines.push_back("agent: " + line);
    }
    return lines;
  }

  /// The next trial needs the GPUs, whatever became of this one.
  void cancel_jobs() {
    for (const uint64_t id : jobs_) (void)rig_.client().cancel(id, rig_.within(kSettleTime, "a cancel"));
  }

 private:
  [[nodiscard]] bool uses_gpu() const { return workload_.gpu_memory.count > 0; }
  [[nodiscard]] Progress progress() const { return Progress(read_file(job_.spec().output()).value_or("")); }
  [[nodiscard]] const proto::Stint& stint() const { return *job_.stints().rbegin(); }
  [[nodiscard]] const std::string& gpu() const { return stint().gpus(0); }

  /// What NVML says is in use on `uuid`, beyond what was before the job.
  [[nodiscard]] Result<Bytes> used_on(const std::string& uuid) const {
    return TRY(rig_.nvml().memory(uuid)).used - idle_.at(uuid);
  }

  Result<proto::JobView> submit(const std::vector<std::string>& argv) {
    proto::JobView job = TRY(rig_.submit(argv));
    jobs_.push_back(job.id());
    return job;
  }

  /// Keeps `job` up to date until it has run and `condition` holds.
  Result<> await_running(proto::JobView& job, const std::string& what,
                         const std::function<bool()>& condition) {
    return rig_.await(kPatience, what, [&]() -> Result<bool> {
      job = TRY(rig_.client().show(job.id(), kBrief, [&] { return rig_.may_go_on(); }));
      if (job.state() == proto::STATE_COMPLETED) return !job.stints().empty();
      if (proto::has_ended(job.state()) || job.held()) return fail("{}", describe_state(job));
      if (job.restart_count() > 0) return fail("the job was lost, and started again from its beginning");
      return job.state() == proto::STATE_RUNNING && !job.stints().empty() && condition();
    });
  }

  Result<> start() {
    for (const proto::Gpu& gpu : rig_.host().gpus()) idle_[gpu.uuid()] = TRY(rig_.idle_memory(gpu.uuid()));
    job_ = TRY(submit(workload_.command(step_)));
    TRY(await_running(job_, "the job's first steps", [&] { return progress().steps >= 2; }));
    held_ = TRY(used_on(gpu()));
    processes_ = rig_.processes_of(job_.id());
    return {};
  }

  /// Returns how long it took.
  Result<Seconds> suspend(proto::JobState to) {
    const Seconds began = monotonic_now();
    const auto job = rig_.client().suspend(
        job_.id(), to, rig_.within(kPatience, fmt::format("the job to be {}", proto::name_of(to))));
    const Seconds took = monotonic_now() - began;
    // Steps that were already queued would finish under a gate that did nothing, so enough must be left.
    too_late_ = progress().steps + kStepsWatched / 2 > Workload::kSteps;
    if (!job) return job.error();
    if (too_late_) return fail("the job had all but ended before it was {}", proto::name_of(to));
    job_ = *job;
    if (job_.state() != to) return fail("{}", describe_state(job_));
    if (held_ < workload_.gpu_memory) {
      return fail("NVML showed only {} in use for a running job that has {}", format_size(held_),
                  format_size(workload_.gpu_memory));
    }
    return took;
  }

  Result<> resume() {
    const size_t steps = progress().steps;
    TRY(rig_.client().resume(job_.id(), [&] { return rig_.may_go_on(); }));
    return await_running(job_, "the job to go on after `resume`",
                         [&] { return progress().steps > steps + kStepsInFlight; });
  }

  /// Returns how much was freed.
  Result<Bytes> await_freed() {
    const Bytes allowed = std::min(kLeeway, Bytes{held_.count / 10});
    Bytes left;
    const auto freed = rig_.await(kSettleTime, "that to change", [&]() -> Result<bool> {
      left = TRY(used_on(gpu()));
      return !uses_gpu() || left <= allowed;
    });
    if (freed) return held_ - left;
    return freed.error().within(fmt::format("the job is {}, but NVML shows {} of its {} still in use",
                                            proto::name_of(job_.state()), format_size(left),
                                            format_size(held_)));
  }

  Result<Finding> pause() {
    const Seconds took = TRY(suspend(proto::STATE_PAUSED));
    const size_t steps = progress().steps;
    const Seconds watched = step_ * kStepsWatched;
    const Seconds end = monotonic_now() + watched;
    TRY(rig_.await(watched * 2, "time to pass", [&] { return monotonic_now() > end; }));
    if (const size_t more = progress().steps - steps; more > kStepsInFlight) {
      return fail("the job did {} more steps while it was paused", more);
    }
    if (TRY(used_on(gpu())) < workload_.gpu_memory) return fail("the paused job lost its GPU memory");
    TRY(resume());
    return Finding{.detail = fmt::format("paused in {}, and stood still for {}", format_duration(took),
                                         format_duration(watched)),
                   .figures = {{"pause_s", took.count()}}};
  }

  Result<Finding> park(const std::optional<LinkRates>& link) {
    const Seconds out = TRY(suspend(proto::STATE_PARKED));
    const Bytes freed = TRY(await_freed());
    TRY(resume());
    const Seconds in(stint().began() - stint().acquired());
    if (!uses_gpu()) return Finding{.detail = "parked and resumed, with nothing on a GPU"};
    Finding finding{.detail = format_size(freed) + " freed", .figures = {{"freed_bytes", freed.count}}};
    const auto add_rate = [&](const std::string& way, Seconds took, double link_rate) {
      const double rate = static_cast<double>(freed.count) / took.count() / 1e9;
      finding.detail += fmt::format("; {} {} at {:.2f} GB/s", way, format_duration(took), rate);
      if (link) finding.detail += fmt::format(" (link {:.1f})", link_rate / 1e9);
      finding.figures.emplace_back(way + "_s", took.count());
      finding.figures.emplace_back(way + "_gb_per_s", rate);
    };
    add_rate("out", out, link.value_or(LinkRates{}).out);
    add_rate("in", in, link.value_or(LinkRates{}).in);
    return finding;
  }

  Result<Finding> store() {
    const Seconds out = TRY(suspend(proto::STATE_STORED));
    TRY(await_freed());
    if (processes_ == 0) return fail("the running job's processes could not be found in /proc");
    if (const size_t left = rig_.processes_of(job_.id()); left > 0) {
      return fail("the job is stored, but {} of its {} processes are left", left, processes_);
    }
    TRY(resume());
    const Seconds in(stint().began() - stint().acquired());
    return Finding{
        .detail = fmt::format("stored in {}, leaving 0 of {} processes; back in {}", format_duration(out),
                              processes_, format_duration(in)),
        .figures = {{"store_s", out.count()}, {"restore_s", in.count()}, {"processes", processes_}}};
  }

  /// Leaves `uuid` with another job, and the other GPU free. A job cannot ask for one GPU, so both are
  /// filled.
  Result<> occupy(const std::string& uuid) {
    const Workload idler{.program = {installed_path("bin/gpurota-burn"), "--memory", "1M"}};
    std::array<proto::JobView, 2> idlers;
    for (proto::JobView& job : idlers) job = TRY(submit(idler.command(Seconds(0.1), 36000)));
    for (proto::JobView& job : idlers) TRY(await_running(job, "a job on each GPU", [] { return true; }));
    const proto::JobView& spare = idlers[idlers[0].stints(0).gpus(0) == uuid ? 1 : 0];
    TRY(rig_.client().cancel(spare.id(), rig_.within(kPatience, "the other GPU to be free")));
    return {};
  }

  Result<Finding> move() {
    const std::string from = gpu();
    TRY(suspend(proto::STATE_PARKED));
    TRY(await_freed());
    TRY(occupy(from));
    TRY(resume());
    if (gpu() == from) return fail("the job went back to the GPU that it had left");
    const Bytes arrived = TRY(used_on(gpu()));
    if (arrived < workload_.gpu_memory && progress().steps < Workload::kSteps) {
      return fail("the job runs again, but NVML shows only {} in use on {}", format_size(arrived), gpu());
    }
    const std::string moves = read_file(rig_.agent_file("moves")).value_or("");
    const auto words = split(moves, " \n");
    if (words.size() != 2) return fail("the job moved, but the agent did not record how");
    return Finding{.detail = fmt::format("continued on the other GPU; the driver took gpuPairs that list {}",
                                         words[1] == "visible" ? "only the job's own GPUs (visible)"
                                                               : "every GPU of the host (permutation)"),
                   .figures = {{"gpu_pairs", words[1]}, {"from", from}, {"to", gpu()}}};
  }

  Result<> finish(const std::string& digest) {
    job_ = TRY(
        rig_.client().wait(job_.id(), rig_.within(kPatience + step_ * Workload::kSteps, "the job's end")));
    if (job_.state() != proto::STATE_COMPLETED) return fail("{}", describe_state(job_));
    const Progress end = progress();
    // A job that was started again would print the right digest too.
    if (!end.in_order || end.steps != Workload::kSteps) return fail("steps were lost or repeated");
    if (end.digest == digest) return {};
    const std::string again = Progress(rig_.run_alone(workload_.command({}), kPatience).value_or("")).digest;
    return fail("its digest is {}, but was {} when it ran alone, and {} when it ran alone again", end.digest,
                digest, again.empty() ? "missing" : again);
  }

  Rig& rig_;
  const Workload& workload_;
  Seconds step_;
  proto::JobView job_;
  std::vector<uint64_t> jobs_;
  std::map<std::string, Bytes> idle_;
  /// While the job ran.
  Bytes held_;
  size_t processes_ = 0;
  bool too_late_ = false;
};

}  // namespace

std::string_view name_of(Trial trial) {
  constexpr std::array<std::string_view, 4> kNames{"gate", "park", "store", "move"};
  return kNames[static_cast<size_t>(trial)];
}

Finding Trials::run(Trial trial, const Workload& workload, const std::string& digest) {
  if (const auto reason = reason_to_skip(rig_.host(), trial)) return skipped(*reason);
  for (;; ++pace_) {
    Run run(rig_, workload, kStepTimes[pace_]);
    const auto outcome = run.carry_out(trial, digest, link_);
    Finding finding =
        outcome ? *outcome : Finding{Finding::kFailed, outcome.error().message, {}, run.evidence()};
    run.cancel_jobs();
    if (!run.came_too_late() || pace_ + 1 == kStepTimes.size() || !rig_.may_go_on()) return finding;
  }
}

}  // namespace gpurota::cli::selftest
