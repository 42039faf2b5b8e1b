#include "scheduler/leader/web/timeline_route.h"

#include <algorithm>
#include <cmath>

#include "proto/names.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/web/merged_row.h"
#include "scheduler/leader/web/parameters.h"

namespace gpurota::leader::web {
namespace {

using Entry = History::Entry;

constexpr double kUsualRange = 3600;
constexpr double kShortestRange = 0.001;
constexpr uint64_t kUsualWidth = 1000;
constexpr uint64_t kLargestWidth = 4000;
constexpr uint64_t kMostHosts = 1024;
/// Of stints, and of closures, that have ended.
constexpr size_t kMostShown = 4000;
/// GPUs times steps.
constexpr size_t kMostCells = 32768;
/// A stint has its host's times, and that clock may be ahead of the leader's.
constexpr Seconds kClockSlack{60};

struct Question {
  double from = 0;
  double to = 0;
  uint64_t width = 0;
  uint64_t offset = 0;
  uint64_t limit = 0;

  /// False for times that are not numbers.
  [[nodiscard]] bool overlaps(double begin, double end) const { return begin <= to && end >= from; }
};

struct Row {
  const Host* host = nullptr;
  Json::Array stints;
  Json::Array closures;
  std::map<uint32_t, MergedRow> merged;
};

/// By the hosts' names.
using Rows = std::map<std::string_view, Row>;

struct Found {
  const Entry* entry = nullptr;
  Row* row = nullptr;

  [[nodiscard]] double length() const { return entry->to - entry->from; }
};

Result<Question> question_of(const http::Request& request, double now) {
  const auto given = TRY(Parameters::of(request, {"from", "to", "last", "width", "offset", "limit"}));
  const std::optional<double> from = TRY(given.seconds("from"));
  const std::optional<double> to = TRY(given.seconds("to"));
  const std::optional<double> last = TRY(given.seconds("last"));
  if (last && (from || to)) return fail("`last` goes with neither `from` nor `to`");
  const double end = to.value_or(now);
  const double length = from ? end - *from : last.value_or(kUsualRange);
  if (length < kShortestRange) return fail("the range must end after it begins");
  if (Seconds(length) > kTimelineKept) return fail("the range is longer than 14 days");
  return Question{.from = from.value_or(end - length),
                  .to = end,
                  .width = TRY(given.count("width", 1, kLargestWidth)).value_or(kUsualWidth),
                  .offset = TRY(given.count("offset")).value_or(0),
                  .limit = TRY(given.count("limit", 1, kMostHosts)).value_or(kMostHosts)};
}

Json stint_json(const proto::TimelineStint& part) {
  const proto::Stint& stint = part.stint();
  return Json::Object{{"gpus", Json::array_of(part.gpus())},
                      {"job", std::to_string(part.job())},
                      {"name", part.name()},
                      {"user", part.user()},
                      {"account", part.account()},
                      {"class", proto::name_of(part.job_class())},
                      {"acquired", stint.acquired()},
                      {"began", or_null(stint.began())},
                      {"stopped", or_null(stint.stopped())},
                      {"released", or_null(stint.released())},
                      {"window_s", stint.window_s()},
                      {"window_cut_s", stint.window_cut_s()},
                      {"weight", or_null(stint.weight())},
                      {"ended_by", or_null(proto::name_of(stint.ended_by()))},
                      {"reason", or_null(stint.reason())}};
}

Json span_json(const proto::TimelineClosure& closure) {
  return Json::Object{{"gpu", if_known(closure.has_gpu(), closure.gpu())},
                      {"state", proto::name_of(closure.state())},
                      {"reason", or_null(closure.reason())},
                      {"by", or_null(closure.by())},
                      {"since", closure.since()},
                      {"until", or_null(closure.until())}};
}

Rows rows_for(const State& state, const Question& asked) {
  Rows rows;
  auto next =
      std::next(state.hosts.begin(), static_cast<ptrdiff_t>(std::min(asked.offset, state.hosts.size())));
  for (; next != state.hosts.end() && rows.size() < asked.limit; ++next)
    rows[next->first].host = &next->second;
  return rows;
}

Steps steps_for(const Rows& rows, const Question& asked) {
  size_t gpus = 0;
  for (const auto& [name, row] : rows) gpus += row.host->info.gpus_size();
  return {asked.from, asked.to, std::clamp<size_t>(kMostCells / std::max<size_t>(gpus, 1), 1, asked.width)};
}

/// In the order in which they were recorded.
std::vector<Found> find_ended(const History& history, proto::TimelineEntry::KindCase kind, Tick first,
                              const Question& asked, Rows& rows) {
  const auto& all = history.entries();
  std::map<const std::string*, Row*> row_of;
  std::vector<Found> found;
  auto next =
      std::partition_point(all.begin(), all.end(), [&](const Entry& entry) { return entry.noted < first; });
  for (; next != all.end(); ++next) {
    if (next->kind != kind || !asked.overlaps(next->from, next->to) || !std::isfinite(next->to - next->from))
      continue;
    const auto [known, is_new] = row_of.try_emplace(next->host);
    if (is_new && rows.contains(*next->host)) known->second = &rows.at(*next->host);
    if (known->second != nullptr) found.push_back({&*next, known->second});
  }
  return found;
}

void add_ended_stints(const History& history, std::vector<Found> stints, const Question& asked, Steps steps) {
  const double pixel = (asked.to - asked.from) / static_cast<double>(asked.width);
  auto end =
      std::partition(stints.begin(), stints.end(), [&](const Found& one) { return one.length() >= pixel; });
  if (static_cast<size_t>(end - stints.begin()) > kMostShown) {
    std::nth_element(stints.begin(), stints.begin() + kMostShown, end,
                     [](const Found& one, const Found& other) { return one.length() > other.length(); });
    end = stints.begin() + kMostShown;
  }
  std::sort(stints.begin(), end,
            [](const Found& one, const Found& other) { return one.entry->from < other.entry->from; });
  std::for_each(stints.begin(), end, [&](const Found& one) {
    one.row->stints.push_back(stint_json(history.parse(*one.entry).stint()));
  });
  std::for_each(end, stints.end(), [&](const Found& one) {
    const Entry& entry = *one.entry;
    for (const uint32_t gpu : entry.gpus)
      one.row->merged.try_emplace(gpu, steps)
          .first->second.add(entry.from, entry.to, entry.account, entry.suspended);
  });
}

void add_ended_closures(const History& history, const std::vector<Found>& closures) {
  for (size_t i = closures.size() - std::min(closures.size(), kMostShown); i < closures.size(); ++i)
    closures[i].row->closures.push_back(span_json(history.parse(*closures[i].entry).closure()));
}

void add_what_lasts(const State& state, const Question& asked, Row& row) {
  const Host& host = *row.host;
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    if (!job.has_holding() || stint_is_recorded(job)) continue;
    proto::TimelineStint part = timeline_stint(job, host, job.holding().stint());
    proto::Stint& stint = *part.mutable_stint();
    if (stint.acquired() == 0) stint.set_acquired(state.to_wall(Seconds(job.holding().acquired_at())));
    stint.clear_released();
    if (asked.overlaps(stint.acquired(), state.wall)) row.stints.push_back(stint_json(part));
  }
  for (const proto::ClosureEntry& closure : host.closures.closures()) {
    if (asked.overlaps(closure.since(), state.wall))
      row.closures.push_back(span_json(timeline_closure(host, closure)));
  }
}

Json row_json(Row row) {
  const proto::HostInfo& info = row.host->info;
  Json::Array merged;
  for (const auto& [gpu, cells] : row.merged) cells.write(gpu, merged);
  Json::Object item{{"name", info.name()},
                    {"gpus", Json::array_of(info.gpus(), [](const proto::Gpu& gpu) { return gpu.index(); })}};
  item.emplace_back("stints", std::move(row.stints));
  item.emplace_back("merged", std::move(merged));
  item.emplace_back("closures", std::move(row.closures));
  return item;
}

}  // namespace

Result<Json::Object> timeline_route(State& state, History& history, const http::Request& request,
                                    const HasTime& has_time) {
  const Question asked = TRY(question_of(request, state.wall));
  const policy::Time from = state.now - Seconds(state.wall - asked.from);
  const History::Extent extent = history.load(state, from - kClockSlack, has_time);
  const Tick first = tick_of(from - kClockSlack);
  Rows rows = rows_for(state, asked);
  const Steps steps = steps_for(rows, asked);
  add_ended_stints(history, find_ended(history, proto::TimelineEntry::kStint, first, asked, rows), asked,
                   steps);
  add_ended_closures(history, find_ended(history, proto::TimelineEntry::kClosure, first, asked, rows));
  Json::Array items;
  for (auto& [name, row] : rows) {
    add_what_lasts(state, asked, row);
    items.push_back(row_json(std::move(row)));
  }
  const bool is_whole = extent.whole_from <= from + Seconds(kShortestRange);
  Json::Object answer{{"from", asked.from},
                      {"to", asked.to},
                      {"resolution_s", steps.length()},
                      {"since", if_known(!is_whole, state.to_wall(extent.whole_from))},
                      {"loading", extent.loading},
                      {"total", state.hosts.size()}};
  answer.emplace_back("items", std::move(items));
  return answer;
}

}  // namespace gpurota::leader::web
