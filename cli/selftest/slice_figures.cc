#include "cli/selftest/slice_figures.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace gpurota::cli::selftest {
namespace {

/// The job that came first had the GPU to itself, and may have a deep queue to finish.
constexpr double kSettling = 0.5;

struct Window {
  double from = 0;
  double to = 0;
};

double busy_time(const Trace& trace, Window window) {
  double time = 0;
  for (const Launch& launch : trace)
    time += std::max(0.0, std::min(launch.end, window.to) - std::max(launch.start, window.from));
  return time;
}

double quantile(std::vector<double> values, double part) {
  std::sort(values.begin(), values.end());
  return values.at(static_cast<size_t>(std::ceil(part * static_cast<double>(values.size()))) - 1);
}

/// From the end of one job's work to the start of the other's: negative where they overlap.
struct Handover {
  double at = 0;
  double gap = 0;
  bool to_first = false;
};

std::vector<Handover> find_handovers(const Trace& first, const Trace& second, Window window) {
  std::vector<std::pair<Launch, bool>> all;
  for (const Launch& launch : first) all.emplace_back(launch, true);
  for (const Launch& launch : second) all.emplace_back(launch, false);
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return a.first.start < b.first.start; });
  std::vector<Handover> handovers;
  for (size_t index = 1; index < all.size(); ++index) {
    const auto& [launch, is_first] = all[index];
    if (is_first == all[index - 1].second || launch.start < window.from || launch.start > window.to) continue;
    handovers.push_back(
        {launch.start, launch.start - std::min(all[index - 1].first.end, launch.end), is_first});
  }
  return handovers;
}

}  // namespace

Trace parse_trace(std::string_view output) {
  Trace trace;
  for (const std::string_view line : split(output, "\n")) {
    const auto words = split(line, " ");
    if (words.size() != 4 || words[0] != "work") continue;
    const auto number = [&](size_t index) { return parse_number<double>(words[index]).value_or(0); };
    trace.push_back({number(1), number(2), number(3)});
  }
  return trace;
}

std::string SliceFigure::describe() const {
  const std::string target = least <= 0         ? fmt::format("under {}", most)
                             : std::isinf(most) ? fmt::format("over {}", least)
                                                : fmt::format("{} to {}", least, most);
  return fmt::format("{} {:.1f} {} ({} {})", name, value, unit, on_target() ? "target" : "MISSES", target);
}

double busy_part(const Trace& trace) {
  if (trace.empty()) return 0;
  const Window whole{trace.front().start, trace.back().end};
  return busy_time(trace, whole) / (whole.to - whole.from);
}

std::vector<SliceTrial> slice_trials() {
  const std::vector<std::string> brief{"--kernel-us", "100"};
  const std::vector<std::string> usual{"--kernel-us", "500"};
  const std::vector<std::string> lengthy{"--kernel-us", "30000", "--queue", "8"};
  const std::vector<std::string> graphs{"--kernel-us", "500", "--graph", "20", "--queue", "16"};
  const std::vector<std::string> one_at_a_time{"--kernel-us", "5000", "--queue", "1"};
  const std::vector<std::string> requests{"--kernel-us", "2000", "--every-ms", "20"};
  return {{"short-30-long-70", SliceTrial::kShares, {brief, 30}, {lengthy, 70}},
          {"long-30-short-70", SliceTrial::kShares, {lengthy, 30}, {brief, 70}},
          {"graphs-30-kernels-70", SliceTrial::kShares, {graphs, 30}, {usual, 70}},
          {"waiting-30-queued-70", SliceTrial::kShares, {one_at_a_time, 30}, {usual, 70}},
          {"handover", SliceTrial::kHandover, {usual}, {usual}},
          {"serve", SliceTrial::kServe, {requests, 30, true}, {usual, 70}}};
}

Result<std::vector<SliceFigure>> SliceTrial::figures(const Trace& of_first, const Trace& of_second,
                                                     double alone) const {
  if (of_first.empty() || of_second.empty()) return fail("a job launched nothing");
  std::vector<Handover> handovers =
      find_handovers(of_first, of_second,
                     {std::max(of_first.front().start, of_second.front().start) + kSettling,
                      std::min(of_first.back().asked, of_second.back().asked)});
  // Whole rounds, each from one turn of the first job to its next.
  while (!handovers.empty() && !handovers.back().to_first) handovers.pop_back();
  if (!handovers.empty() && !handovers.front().to_first) handovers.erase(handovers.begin());
  if (handovers.size() < 5) return fail("the jobs took turns only {} times", handovers.size());
  const Window window{handovers.front().at, handovers.back().at};
  const double length = window.to - window.from;
  const double of_one = busy_time(of_first, window);
  const double of_other = busy_time(of_second, window);

  std::vector<double> gaps;
  double overlap = 0;
  for (const Handover& handover : handovers) {
    gaps.push_back(handover.gap);
    overlap += std::max(0.0, -handover.gap);
  }
  std::vector<SliceFigure> found{{"overlap", 100 * overlap / length, "%", 0, 1}};
  if (kind == kShares) {
    found.push_back(
        {"share", 100 * of_one / (of_one + of_other), "%", first.weight - 2.0, first.weight + 2.0});
  } else if (kind == kHandover) {
    found.push_back({"median gap", 1e6 * std::max(0.0, quantile(gaps, 0.5)), "us", 0, 200});
    found.push_back({"throughput", 100 * (of_one + of_other) / length / alone, "%", 98, INFINITY});
  } else {
    std::vector<double> waits;
    for (const Launch& launch : of_first) {
      if (launch.start >= window.from && launch.start <= window.to)
        waits.push_back(launch.start - launch.asked);
    }
    found.push_back({"p99 wait", 1e3 * std::max(0.0, quantile(waits, 0.99)), "ms", 0, 4});
    found.push_back({"batch keeps", 100 * of_other / (length - of_one) / alone, "%", 95, INFINITY});
  }
  return found;
}

}  // namespace gpurota::cli::selftest
