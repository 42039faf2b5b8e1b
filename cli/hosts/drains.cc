#include "cli/hosts/drains.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cli/hosts/targets.h"
#include "cli/output.h"
#include "cli/views/image.h"

namespace gpurota::cli {

namespace {

using proto::DrainList;
using proto::DrainView;
using proto::HostOrder;

/// A store's bytes are shown no more often than this, and anything else at once.
constexpr Seconds kProgressEvery{5};

class Watch {
 public:
  Watch(Client& client, HostOrder order, const DrainList& start, WatchLimit limit)
      : client_(client), look_(std::move(order)), limit_(limit), latest_(start) {
    look_.set_action(HostOrder::LOOK);
    for (const DrainView& view : start.targets()) {
      generations_[name_of(view)] = view.closure().generation();
      notes_.insert(view.notes().begin(), view.notes().end());
      for (const proto::Leaver& job : view.jobs()) shown_[{name_of(view), job.job()}] = job.reason();
    }
  }

  /// The exit code. It is 0 only if every target was empty at one and the same look.
  Result<int> run() {
    for (;; ::usleep(kLookPause)) {
      const auto is_drained = [](const DrainView& view) {
        return view.closure().state() == proto::HOST_DRAINED;
      };
      const auto& targets = latest_.targets();
      const bool failed =
          std::any_of(targets.begin(), targets.end(), [&](const auto& view) { return is_lost(view); });
      const bool settled = std::all_of(targets.begin(), targets.end(),
                                       [&](const auto& view) { return is_lost(view) || is_drained(view); });
      if (settled) return failed ? report_lost() : 0;
      if (report_stuck()) return kExitNotDone;
      auto next = limit_.may_go_on() ? give(client_, look_, kLasting, [&] { return limit_.may_go_on(); })
                                     : fail("stopped");
      if (!next && !limit_.may_go_on()) return stop();
      if (!next) return Error{next.error().message + "; the drain goes on"};
      latest_ = *std::move(next);
      show_progress();
    }
  }

  [[nodiscard]] const DrainList& latest() const { return latest_; }

 private:
  [[nodiscard]] int stop() const {
    size_t left = 0;
    for (const DrainView& view : latest_.targets()) left += view.jobs_size();
    print_hint(fmt::format("{}, with {} left; the drain goes on, and `gpurota uncordon` calls it off",
                           WatchLimit::why_stopped(), count_of(left, "job")));
    return WatchLimit::exit_code();
  }

  [[nodiscard]] bool is_lost(const DrainView& view) const {
    const auto ordered = generations_.find(name_of(view));
    return view.closure().state() == proto::HOST_FENCED || ordered == generations_.end() ||
           view.closure().generation() != ordered->second;
  }

  [[nodiscard]] int report_lost() const {
    for (const DrainView& view : latest_.targets()) {
      if (!is_lost(view)) continue;
      print_hint(view.closure().state() == proto::HOST_FENCED
                     ? name_of(view) + " is fenced, so it is not known to be empty"
                     : fmt::format("the drain of {} was called off", name_of(view)));
    }
    return kExitNotDone;
  }

  /// True, and says so, if all the jobs that are left wait for a person.
  [[nodiscard]] bool report_stuck() const {
    std::vector<std::string> lines;
    for (const DrainView& view : latest_.targets()) {
      for (const proto::Leaver& job : view.jobs()) {
        if (!job.stuck()) return false;
        lines.push_back(fmt::format("{} cannot be drained: {}", name_of(view), job.reason()));
      }
    }
    for (const std::string& line : lines) print_hint(line);
    if (!lines.empty())
      print_hint("the drain goes on once that is mended, and `gpurota uncordon` calls it off");
    return !lines.empty();
  }

  void show_progress() {
    const bool bytes_are_due = monotonic_now() >= next_bytes_;
    std::map<std::pair<std::string, uint64_t>, std::string> now;
    for (const DrainView& view : latest_.targets()) {
      for (const std::string& note : view.notes()) {
        if (notes_.insert(note).second) print_hint(note);
      }
      for (const proto::Leaver& job : view.jobs()) {
        const std::pair key(name_of(view), job.job());
        now[key] = job.reason();
        if (shown_[key] != job.reason() || (job.has_progress() && bytes_are_due)) show(view, job);
      }
    }
    for (const auto& [key, reason] : shown_) {
      const auto is_its = [&, &name = key.first](const DrainView& view) {
        return name_of(view) == name && !is_lost(view);
      };
      if (!now.contains(key) && std::any_of(latest_.targets().begin(), latest_.targets().end(), is_its))
        print_hint(fmt::format("{}: job {} is out of the way", key.first, key.second));
    }
    shown_ = std::move(now);
  }

  void show(const DrainView& view, const proto::Leaver& job) {
    if (job.has_progress()) next_bytes_ = monotonic_now() + kProgressEvery;
    const std::string text = job.has_progress() ? describe_progress(job.progress()) : job.reason();
    print_hint(fmt::format("{}: job {}: {}", name_of(view), job.job(), text));
  }

  Client& client_;
  HostOrder look_;
  WatchLimit limit_;
  DrainList latest_;
  std::map<std::string, uint64_t> generations_;
  std::map<std::pair<std::string, uint64_t>, std::string> shown_;
  std::set<std::string> notes_;
  Seconds next_bytes_{};
};

}  // namespace

Result<DrainList> give(Client& client, const HostOrder& order, Patience patience,
                       const Client::Meanwhile& meanwhile) {
  proto::Request request;
  *request.mutable_host_order() = order;
  return TRY(client.ask(request, proto::Response::kDrains, patience, meanwhile)).drains();
}

std::string name_of(const DrainView& view) { return name_of(view.closure().target()); }

Result<WatchedDrain> watch_drain(Client& client, const HostOrder& order, const DrainList& start,
                                 WatchLimit limit) {
  Watch watch(client, order, start, limit);
  const int exit_code = TRY(watch.run());
  return WatchedDrain{exit_code, watch.latest()};
}

}  // namespace gpurota::cli
