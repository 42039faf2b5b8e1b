#include "agent/health/judge.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/nvidia/nvml_abi.h"
#include "base/ranges.h"

namespace gpurota::agent::health {

namespace {

using nvml::Recovery;

constexpr Seconds kErrorsLag{600};
/// It takes this many readings in a row to believe in what can come and go, such as throttling.
constexpr int kSteadyReadings = 3;
constexpr size_t kRatesKept = 3;
/// A link is getting worse if its rate has twice grown by this factor, and reached this part of the limit.
constexpr double kGrowth = 1.25;
constexpr double kEarlyPart = 0.1;
/// Readings closer together than this give no fair rate.
constexpr Seconds kShortestSpan{0.2};

bool is_nvlink(unsigned xid) { return xid == 74 || (xid >= 144 && xid <= 150); }

Response catalogued(unsigned xid) {
  if (contains({8, 11, 13, 25, 31, 32, 69, 94}, xid)) return Response::kJob;
  if (contains({46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}, xid))
    return Response::kEvict;
  return xid == 79 || is_nvlink(xid) ? Response::kHost : Response::kLog;
}

std::string describe_xid(unsigned xid) {
  const std::map<unsigned, std::string_view> meanings{
      {13, "a kernel raised an exception"},   {31, "a kernel used a bad address"},
      {48, "an uncorrectable memory error"},  {64, "bad memory could not be remapped"},
      {79, "the GPU has fallen off the bus"}, {94, "a contained memory error"},
      {95, "an uncontained memory error"},    {119, "the GPU's firmware does not answer"}};
  if (is_nvlink(xid)) return fmt::format("Xid {} (an NVLink error)", xid);
  return meanings.contains(xid) ? fmt::format("Xid {} ({})", xid, meanings.at(xid))
                                : fmt::format("Xid {}", xid);
}

std::string about_link(unsigned number, std::string_view what) {
  return fmt::format("link {} {}", number, what);
}

class Judge {
 public:
  Judge(const Reading& reading, History& history, const Standards& standards)
      : reading_(reading), vitals_(reading.vitals), history_(history), standards_(standards) {}

  Verdict run() {
    if (vitals_.recovery == Recovery::kNone) history_.advice_overruled = false;
    for (const unsigned xid : reading_.xids) {
      const Finding& found =
          verdict_.findings.emplace_back(judge_xid(reading_.gpu, xid, vitals_.recovery, standards_.rules));
      if (standards_.rules.contains(found.source)) history_.advice_overruled = true;
      if (contains({48, 94, 95, 140}, xid)) history_.errors_explained_until = reading_.at + kErrorsLag;
    }
    if (!vitals_.lost.empty()) {
      find("lost", Response::kHost, "the GPU cannot be reached: " + vitals_.lost, "reboot");
      return std::move(verdict_);
    }
    history_.silent_readings = vitals_.silent ? std::min(history_.silent_readings + 1, kSteadyReadings) : 0;
    // Its jobs may be well, so they are left to run.
    if (history_.silent_readings == kSteadyReadings)
      find("lost", Response::kDrain, "the driver fails every question about the GPU");
    if (vitals_.silent) return std::move(verdict_);
    verdict_.passed.emplace_back("lost");
    memory();
    throttling();
    for (const auto& [number, state] : vitals_.links) link(number, state);
    advice();
    imex();
    return std::move(verdict_);
  }

 private:
  void find(const char* source, Response response, std::string detail, const char* remedy = "reset") {
    verdict_.findings.push_back(
        ruled({reading_.gpu, source, response, std::move(detail), remedy}, standards_.rules));
  }

  void memory() {
    if (const auto count = vitals_.uncorrected_errors) {
      const uint64_t before = std::exchange(history_.uncorrected_errors, count).value_or(*count);
      if (*count > before && reading_.at >= history_.errors_explained_until)
        find("ecc", Response::kEvict,
             fmt::format("uncorrectable memory errors rose from {} to {}", before, *count));
    }
    if (vitals_.remap_failed) {
      find("row-remap", Response::kDrain, "bad memory could not be remapped; the GPU needs replacing");
    } else if (vitals_.remap_pending) {
      find("row-remap", Response::kDrain, "bad memory is waiting for a reset to be remapped");
    }
  }

  void throttling() {
    if (!vitals_.slowdowns) return;
    const auto has = [&](uint64_t bits) { return (*vitals_.slowdowns & bits) != 0; };
    const bool hard = has(nvml::kSlowdownHardware | nvml::kSlowdownHot | nvml::kSlowdownPowerBrake);
    const bool slow = hard || has(nvml::kSlowdownWarm);
    history_.slow_readings = slow ? std::min(history_.slow_readings + 1, kSteadyReadings) : 0;
    history_.fast_readings = slow ? 0 : std::min(history_.fast_readings + 1, kSteadyReadings);
    if (history_.fast_readings == kSteadyReadings) verdict_.passed.emplace_back("throttling");
    if (history_.slow_readings < kSteadyReadings) return;
    if (!hard) return find("throttling", Response::kNote, "the driver has slowed its clocks to keep it cool");
    find("throttling", Response::kDrain,
         has(nvml::kSlowdownHot) ? "the hardware has cut its clocks, since it is too hot"
                                 : "the hardware has cut its clocks; check its power supply and cooling");
  }

  void link(unsigned number, const nvml::LinkState& state) {
    const auto [known, first] = history_.links.try_emplace(number, LinkHistory{state, reading_.at, {}});
    LinkHistory& link = known->second;
    if (first || reading_.at - link.at < kShortestSpan) return;
    if (link.state.up && !state.up) find("nvlink", Response::kDrain, about_link(number, "has gone down"));
    // Counters start again when they are cleared, and when a link comes up.
    if (link.state.up && state.up && state.errors >= link.state.errors) {
      link.rates.push_back(static_cast<double>(state.errors - link.state.errors) /
                           (reading_.at - link.at).count());
      if (link.rates.size() > kRatesKept) link.rates.erase(link.rates.begin());
    } else {
      link.rates.clear();
    }
    link.state = state;
    link.at = reading_.at;
    if (const auto why = judge_link(link.rates, standards_.link_errors))
      find("nvlink", Response::kDrain, about_link(number, *why));
  }

  /// This catches what happened while no agent was listening.
  void advice() {
    if (vitals_.recovery.value_or(Recovery::kNone) == Recovery::kNone || history_.advice_overruled) return;
    if (vitals_.recovery == Recovery::kReboot)
      return find("recovery", Response::kHost, "the driver asks for a reboot", "reboot");
    find("recovery", vitals_.recovery == Recovery::kReset ? Response::kEvict : Response::kDrain,
         "the driver asks for a reset");
  }

  void imex() {
    if (!vitals_.imex_halted) return;
    if (*vitals_.imex_halted) {
      find("imex", Response::kNote,
           "no memory can be shared across hosts until the IMEX domain is recovered");
    } else {
      verdict_.passed.emplace_back("imex");
    }
  }

  const Reading& reading_;
  const nvml::Vitals& vitals_;
  History& history_;
  const Standards& standards_;
  Verdict verdict_;
};

}  // namespace

Finding ruled(Finding finding, const Rules& rules) {
  if (const auto rule = rules.find(finding.source); rule != rules.end()) finding.response = rule->second;
  if (finding.response == Response::kHost) finding.remedy = "reboot";
  return finding;
}

Finding judge_xid(const std::string& gpu, unsigned xid, std::optional<Recovery> advice, const Rules& rules) {
  Finding finding{gpu, fmt::format("xid-{}", xid), catalogued(xid), describe_xid(xid)};
  if (!advice || finding.response == Response::kJob || rules.contains(finding.source))
    return ruled(std::move(finding), rules);
  if (*advice == Recovery::kReboot) {
    finding.response = Response::kHost;
  } else if (*advice == Recovery::kReset) {
    finding.response = Response::kEvict;
  } else if (*advice != Recovery::kNone) {
    // The driver lets work that is under way go on, which makes sense only if the Xid has not ruined it.
    finding.response = finding.response == Response::kLog ? Response::kDrain : Response::kEvict;
  } else if (is_nvlink(xid)) {
    // An event does not say whether it was fatal, so only the advice can.
    finding.response = Response::kNote;
  }
  return ruled(std::move(finding), rules);
}

Verdict judge(const Reading& reading, History& history, const Standards& standards) {
  return Judge(reading, history, standards).run();
}

std::optional<std::string> judge_link(const std::vector<double>& rates, double limit) {
  const size_t count = rates.size();
  if (count >= 2 && rates[count - 1] >= limit && rates[count - 2] >= limit)
    return fmt::format("has {:.0f} errors a second", rates.back());
  if (count >= 3 && rates[count - 3] > 0 && rates[count - 2] >= kGrowth * rates[count - 3] &&
      rates.back() >= kGrowth * rates[count - 2] && rates.back() >= kEarlyPart * limit) {
    return fmt::format("is getting worse: {:.0f}, {:.0f}, then {:.0f} errors a second", rates[count - 3],
                       rates[count - 2], rates.back());
  }
  return std::nullopt;
}

bool link_is_down(const std::string& detail, const nvml::Vitals& vitals) {
  return std::none_of(vitals.links.begin(), vitals.links.end(), [&](const auto& link) {
    return link.second.up && detail.starts_with(about_link(link.first, ""));
  });
}

std::optional<Finding> judge_check(const Check& check, const Result<CheckOutcome>& outcome) {
  Finding finding{.source = "check:" + check.name, .response = Response::kNote, .remedy = check.remedy};
  if (!outcome) {
    finding.detail = "it could not be run: " + outcome.error().message;
  } else if (const auto status = outcome->status; !status) {
    finding.response = check.on_timeout;
    finding.detail = "it did not end within " + format_duration(check.limit);
  } else if (*status == 0) {
    return std::nullopt;
  } else {
    finding.response = check.by_status.contains(*status) ? check.by_status.at(*status) : check.otherwise;
    finding.detail = outcome->output.empty() ? fmt::format("it exited with {}", *status) : outcome->output;
  }
  return finding;
}

}  // namespace gpurota::agent::health
