#include "tests/simulation/checkers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include "base/ranges.h"

namespace gpurota::simulation {
namespace {

using Kind = History::Cause::Kind;
using End = History::Entry::End;
using Copy = History::Copy;

/// For rounding, and the tick that the agent allows a file's time.
constexpr double kSlack = 0.02;

class Judge {
 public:
  Judge(const Scenario& scenario, const History& history) : scenario_(scenario), history_(history) {}

  std::vector<Violation> verdict() {
    check_holders();
    check_copies();
    for (size_t job = 0; job < scenario_.jobs.size(); ++job) check_entry(static_cast<int>(job));
    for (const History::Stint& stint : history_.stints) check_window(stint);
    for (const History::Entry& entry : history_.entries) check_charges(entry);
    for (const History::ImageCopy& copy : history_.image_copies) check_deletion(copy);
    for (const Copy& copy : history_.copies) check_start(copy);
    check_all_finish();
    std::stable_sort(found_.begin(), found_.end(), [](const auto& a, const auto& b) { return a.at < b.at; });
    return found_;
  }

 private:
  template <class... Args>
  void broken(std::string_view promise, Time at, fmt::format_string<Args...> what, Args&&... args) {
    found_.push_back({promise, at, fmt::format(what, std::forward<Args>(args)...)});
  }

  [[nodiscard]] const JobPlan& plan(int job) const { return scenario_.jobs[job]; }
  [[nodiscard]] const Copy& copy_of(const auto& record) const { return history_.copies[record.copy]; }

  [[nodiscard]] std::string name(int job) const {
    return fmt::format("job {} (plan {})", history_.acknowledged[job], job);
  }

  /// How many such causes touched the job, or the host, within `span`. With no host, any will do.
  [[nodiscard]] long causes(std::initializer_list<Kind> kinds, int job, std::optional<int> host,
                            Span span) const {
    return std::count_if(history_.causes.begin(), history_.causes.end(), [&](const History::Cause& cause) {
      return contains(kinds, cause.kind) && (cause.job ? cause.job == job : !host || cause.host == host) &&
             cause.span.from <= span.to && span.from <= cause.span.to;
    });
  }

  [[nodiscard]] bool host_was_lost(int job, std::optional<int> host, Span span) const {
    return causes({Kind::kPowerCut, Kind::kFence, Kind::kLapse}, job, host, span) > 0;
  }

  [[nodiscard]] bool was_struck(int job, std::optional<int> host, Span span) const {
    return host_was_lost(job, host, span) ||
           causes({Kind::kKilled, Kind::kDriverFault, Kind::kCriuFault}, job, host, span) > 0;
  }

  [[nodiscard]] bool any_copy(int job, const auto& test) const {
    return std::any_of(history_.copies.begin(), history_.copies.end(),
                       [&](const Copy& copy) { return copy.job == job && test(copy); });
  }

  /// At most how long the job had been able to run by then.
  [[nodiscard]] double ran_by(int job, Time time) const {
    Time first = time;
    for (const History::Stint& stint : history_.stints) {
      if (copy_of(stint).job == job) first = std::min(first, stint.began_at);
    }
    return time - first;
  }

  [[nodiscard]] bool is_at_limit(int job, Time time) const {
    return plan(job).time_limit > 0 && ran_by(job, time) + kSlack >= plan(job).time_limit;
  }

  void check_holders() {
    const auto weight = [&](const History::Tenure& tenure) {
      const int shared = plan(copy_of(tenure).job).weight;
      return shared > 0 ? shared : 100;
    };
    for (const History::Tenure& latest : history_.tenures) {
      int total = 0;
      std::string holders;
      for (const History::Tenure& tenure : history_.tenures) {
        if (tenure.gpu != latest.gpu || !tenure.span.holds(latest.span.from)) continue;
        total += weight(tenure);
        holders += " " + name(copy_of(tenure).job);
      }
      if (total > 100) broken(kOneHolder, latest.span.from, "{} has{}", latest.gpu, holders);
    }
  }

  void check_copies() {
    for (auto later = history_.copies.begin(); later != history_.copies.end(); ++later) {
      for (auto earlier = history_.copies.begin(); earlier != later; ++earlier) {
        const bool are_peers = earlier->rank != later->rank && earlier->restart_count == later->restart_count;
        if (earlier->job == later->job && !are_peers) check_apart(*earlier, *later);
      }
    }
  }

  void check_apart(const Copy& a, const Copy& b) {
    for (const Span& one : a.awake) {
      for (const Span& other : b.awake) {
        if (!one.overlaps(other)) continue;
        return broken(kOneCopy, std::max(one.from, other.from), "{} is alive on host{} and on host{}",
                      name(a.job), a.host, b.host);
      }
    }
  }

  void check_entry(int job) {
    const uint64_t id = history_.acknowledged[job];
    bool found = false;
    for (const History::Entry& entry : history_.entries) {
      if (entry.job != job || id == 0) continue;
      found = found || entry.id == id;
      if (entry.id != id) broken(kNeverLost, history_.ended_at, "{} is also job {}", name(job), entry.id);
      if (!is_true(entry))
        broken(kNeverLost, history_.ended_at, "{} has no cause to be {}", name(job), entry.standing);
    }
    if (id != 0 && !found) broken(kNeverLost, history_.ended_at, "{} is not in the ledger", name(job));
  }

  /// Whether the job really came to the end that the ledger gives it.
  [[nodiscard]] bool is_true(const History::Entry& entry) const {
    const int job = entry.job;
    const bool is_fragile = plan(job).on_preempt == JobPlan::OnPreempt::kCancel;
    const auto has_finished = [&](int rank) {
      return any_copy(job, [&](const Copy& copy) { return copy.finished && copy.rank == rank; });
    };
    switch (entry.end) {
      case End::kCompleted:
        return plan(job).exit_code == 0 && has_finished(0) &&
               (!scenario_.is_gang(plan(job)) || has_finished(1));
      case End::kFailed:
        return any_copy(job, [](const Copy& copy) { return copy.finished && copy.exit_code != 0; }) ||
               ((is_fragile || plan(job).retries > 0) &&
                (was_struck(job, {}, {}) || causes({Kind::kDamage, Kind::kShutdown}, job, {}, {}) > 0));
      case End::kCancelled:
        return is_fragile || causes({Kind::kCancel}, job, {}, {}) > 0;
      case End::kTimeout:
        return is_at_limit(job, history_.ended_at);
      default:
        return true;
    }
  }

  /// A checkpoint takes a job off its GPUs without ending its stint. So one that may be in a checkpoint is
  /// taken to have them until it dies, or is charged for them.
  [[nodiscard]] Time end_of(const History::Stint& stint) const {
    const Copy& copy = copy_of(stint);
    if (plan(copy.job).checkpoint_every == 0 &&
        causes({Kind::kCheckpoint}, copy.job, {}, {0, stint.left_at}) == 0)
      return stint.left_at;
    for (const History::Charge& charge : history_.charges) {
      if (charge.id == history_.acknowledged[copy.job] && charge.incarnation == stint.incarnation)
        return std::max(stint.left_at, std::min(charge.committed_at, copy.life.to));
    }
    return copy.life.to;
  }

  void check_window(const History::Stint& stint) {
    const Copy& copy = copy_of(stint);
    const bool was_warned = copy.warned_at <= stint.left_at;
    const Time cut = was_warned ? copy.warned_at : end_of(stint);
    if (cut + kSlack >= stint.began_at + plan(copy.job).window || (copy.finished && !was_warned)) return;
    // What befalls one member of a gang ends them all.
    const bool is_gang = scenario_.is_gang(plan(copy.job));
    const auto is_peer = [&](const History::Stint& other) {
      return &other != &stint && copy_of(other).job == copy.job && other.incarnation == stint.incarnation;
    };
    // It has no window until all of it can run.
    if (is_gang && std::none_of(history_.stints.begin(), history_.stints.end(), is_peer)) return;
    const std::optional<int> host = is_gang ? std::nullopt : std::optional(copy.host);
    const Span span{stint.granted_at, cut};
    const auto failed_meanwhile = [&](const Copy& peer) {
      return peer.exit_code.value_or(0) != 0 && span.holds(peer.life.to);
    };
    if (was_struck(copy.job, host, span) || is_at_limit(copy.job, cut) ||
        causes({Kind::kCancel, Kind::kSuspend, Kind::kDrainNow, Kind::kShutdown}, copy.job, host, span) > 0 ||
        (is_gang && any_copy(copy.job, failed_meanwhile))) {
      return;
    }
    broken(kWindowKept, cut, "{} was stopped on host{} after {:.3f} s of its {:.3f} s", name(copy.job),
           copy.host, cut - stint.began_at, plan(copy.job).window);
  }

  struct Bill {
    double charged = 0;
    double given_back = 0;
    Time committed_at = 0;
    Time granted_at = kNever;
    /// The longest that any of its copies could work, and when it exited by itself, unless it is a gang.
    double worked = 0;
    Time exited_at = kNever;
    std::optional<int> host;
  };

  /// By incarnation.
  [[nodiscard]] std::map<uint64_t, Bill> bills_of(const History::Entry& entry) const {
    std::map<uint64_t, Bill> bills;
    for (const History::Charge& charge : history_.charges) {
      if (charge.id != entry.id) continue;
      Bill& bill = bills[charge.incarnation];
      (charge.gpu_seconds > 0 ? bill.charged : bill.given_back) += std::abs(charge.gpu_seconds);
      if (bill.committed_at == 0) bill.committed_at = charge.committed_at;
    }
    for (const History::Stint& stint : history_.stints) {
      const Copy& copy = copy_of(stint);
      if (copy.job != entry.job) continue;
      Bill& bill = bills[stint.incarnation];
      bill.granted_at = stint.granted_at;
      bill.worked = std::max(bill.worked, stint.worked_until - stint.began_at);
      if (!scenario_.is_gang(plan(entry.job))) bill.host = copy.host;
      // A start that its agent could not record is done again, and the GPUs are the job's until then.
      const bool is_recorded = causes({Kind::kAgentHindered}, entry.job, copy.host,
                                      {stint.began_at, stint.began_at + kSlack}) == 0;
      // A failure may be put down to the driver, and is then charged until the GPUs are free.
      const bool exited = is_recorded && copy.finished && copy.exit_code == 0 &&
                          copy.life.to == stint.left_at && copy.warned_at == kNever;
      bill.exited_at = exited && bill.host ? copy.life.to : kNever;
    }
    return bills;
  }

  void check_charges(const History::Entry& entry) {
    const JobPlan& job = plan(entry.job);
    const double size = job.window == 0 ? 0 : job.gpus * (job.weight > 0 ? job.weight / 100.0 : 1);
    double total = 0;
    for (const auto& [incarnation, bill] : bills_of(entry)) {
      total += bill.charged - bill.given_back;
      const auto wrong = [&, number = incarnation, at = bill.committed_at](
                             double amount, std::string_view how, double bound) {
        broken(kChargedOnce, at > 0 ? at : history_.ended_at, "stint {} of {}: {:.3f} GPU-seconds {} {:.3f}",
               number, name(entry.job), amount, how, bound);
      };
      // A copy can end before its gate has opened.
      const Time granted_at = bill.granted_at == kNever ? job.submit_at : bill.granted_at;
      const Span span{granted_at, bill.committed_at > 0 ? bill.committed_at : kNever};
      const long steps = causes({Kind::kClockStep}, entry.job, bill.host, span);
      const bool host_is_lost = host_was_lost(entry.job, bill.host, span);
      const bool is_dated = bill.exited_at != kNever && steps == 0 && !host_is_lost;
      const double most = size * ((is_dated ? bill.exited_at : span.to) - span.from);
      if (bill.charged > most + kSlack) wrong(bill.charged, "are charged, and it had at most", most);
      if (bill.given_back > bill.charged + kSlack) wrong(bill.given_back, "are given back, of", bill.charged);
      if (bill.given_back > 0 && !host_was_lost(entry.job, {}, {granted_at}))
        wrong(bill.given_back, "are given back with no host lost, of", bill.charged);
      // A host that is lost takes its latest running time with it. An exit that no agent saw is dated by the
      // wall clock, and only one step of that can be allowed for.
      const double least = size * bill.worked;
      if (entry.end != End::kNone && bill.charged + size * kSlack < least && steps < 2 && !host_is_lost) {
        wrong(bill.charged, "are charged, and it had at least", least);
      }
    }
    if (std::abs(total - entry.charged_gpu_seconds) > kSlack) {
      broken(kChargedOnce, history_.ended_at, "{} shows a charge of {:.3f}, and its usage comes to {:.3f}",
             name(entry.job), entry.charged_gpu_seconds, total);
    }
  }

  /// Whether the job was meant to go back on all that it had done by `span.from`: it was requeued or tried
  /// again, or was twice lost on its way back from an image.
  [[nodiscard]] bool has_started_over(int job, Span span) const {
    const auto was_told = [&](const Copy& copy) {
      return span.holds(copy.warned_at) || (copy.finished && span.holds(copy.life.to));
    };
    // The power can fail between the decision to requeue a job and its warning.
    const bool is_for_requeue = plan(job).on_preempt == JobPlan::OnPreempt::kRequeue ||
                                plan(job).obstacle != JobPlan::Obstacle::kNone;
    if (is_for_requeue && causes({Kind::kPowerCut}, job, {}, span) > 0) return true;
    return any_copy(job, was_told) || causes({Kind::kDriverFault, Kind::kCriuFault}, job, {}, span) >= 2;
  }

  /// Whether that image, or a later one of its job, was whole at that time.
  [[nodiscard]] bool is_covered(size_t image, Time time, bool only_shared) const {
    return std::any_of(history_.image_copies.begin(), history_.image_copies.end(), [&](const auto& copy) {
      // A newer image counts even once it is damaged, which gpurota has no way to know.
      const bool is_there = copy.intact.holds(time) || (copy.intact.from <= time && !copy.deleted_by_gpurota);
      return copy.image >= image && history_.images[copy.image].job == history_.images[image].job &&
             is_there && !(only_shared && copy.host);
    });
  }

  void check_deletion(const History::ImageCopy& copy) {
    const History::Image& image = history_.images[copy.image];
    const Time at = copy.intact.to;
    const bool is_shared = !copy.host;
    if (!copy.deleted_by_gpurota || (is_shared ? image.recorded_at : image.announced_at) > at) return;
    const bool goes_on = any_copy(
        image.job, [&](const Copy& later) { return !later.awake.empty() && later.awake.back().to > at; });
    const Span span{image.made_at, at};
    if (!goes_on || is_covered(copy.image, at, is_shared) || has_started_over(image.job, span)) return;
    if (!is_shared && causes({Kind::kFence, Kind::kLapse}, image.job, copy.host, span) > 0) return;
    broken(kImageSurvives, at, "image {} of {} was deleted from {}, and nothing has taken its place",
           image.number, name(image.job), is_shared ? "the shared tier" : fmt::format("host{}", *copy.host));
  }

  /// A copy must start from the latest image that there has been, unless that was lost.
  void check_start(const Copy& copy) {
    const Time at = copy.life.from;
    for (size_t index = copy.image ? *copy.image + 1 : 0; index < history_.images.size(); ++index) {
      const History::Image& image = history_.images[index];
      const Span span{image.made_at, at};
      if (image.job != copy.job || image.announced_at > at || has_started_over(copy.job, span)) continue;
      if (causes({Kind::kDamage}, copy.job, {}, span) > 0) continue;
      const bool is_stranded =
          causes({Kind::kFence, Kind::kLapse, Kind::kLostDisk}, copy.job, image.host, span) > 0;
      if (is_stranded && image.recorded_at > at) continue;
      return broken(kImageSurvives, at, "{} started on host{} from before its image {}", name(copy.job),
                    copy.host, image.number);
    }
  }

  void check_all_finish() {
    for (size_t job = 0; job < scenario_.jobs.size(); ++job) {
      if (history_.acknowledged[job] == 0)
        broken(kAllFinish, history_.ended_at, "plan {} was never accepted", job);
    }
    for (const History::Entry& entry : history_.entries) {
      if (entry.end == End::kNone)
        broken(kAllFinish, history_.ended_at, "{} is still {}", name(entry.job), entry.standing);
    }
    for (const std::string& thing : history_.leftovers)
      broken(kAllFinish, history_.ended_at, "{} is left", thing);
  }

  const Scenario& scenario_;
  const History& history_;
  std::vector<Violation> found_;
};

}  // namespace

std::vector<Violation> check(const Scenario& scenario, const History& history) {
  return Judge(scenario, history).verdict();
}

}  // namespace gpurota::simulation
