#include "cli/explanation_view.h"

#include <algorithm>

#include "cli/output.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

using proto::Explanation;

constexpr double kHour = 3600;

Json blocker_json(const proto::Blocker& blocker) {
  return Json::Object{{"id", std::to_string(blocker.job())},
                      {"account", blocker.account()},
                      {"host", blocker.host()},
                      {"gpus", blocker.gpus()},
                      {"weight", or_null(blocker.weight())},
                      {"protected_until", blocker.protected_until()}};
}

Json explanation_json(const Explanation& why) {
  return Json::Object{{"id", why.job() == 0 ? Json() : Json(std::to_string(why.job()))},
                      {"state", proto::name_of(why.state())},
                      {"stage", why.stage()},
                      {"reason", why.reason()},
                      {"allocated", why.allocated()},
                      {"account", why.account().account()},
                      {"budget", proto::has_ended(why.state()) ? Json() : share_json(why.account())},
                      {"jobs_ahead", why.jobs_ahead()},
                      {"gpus_ahead", why.gpus_ahead()},
                      {"blockers", Json::array_of(why.blockers(), blocker_json)},
                      {"earliest_start", if_known(why.has_earliest_start(), why.earliest_start())},
                      {"expected_start", if_known(why.has_expected_start(), why.expected_start())},
                      {"expected_wait_s",
                       if_known(why.has_expected_start(), std::max(why.expected_start() - why.now(), 0.0))},
                      {"protected_until", if_known(why.has_protected_until(), why.protected_until())},
                      {"deadline", if_known(why.has_deadline(), why.deadline())},
                      {"deadline_at_risk", why.deadline_at_risk()},
                      {"window_cost_gpu_hours", why.window_cost() / kHour},
                      {"limit_cost_gpu_hours", if_known(why.has_limit_cost(), why.limit_cost() / kHour)},
                      {"remedies", Json::array_of(why.remedies())}};
}

std::string when(const Explanation& why, double time) {
  if (time <= why.now()) return "now";
  return fmt::format("in {} ({})", format_duration(Seconds(time - why.now())), format_time(time));
}

std::string describe_account(const proto::AccountShare& share) {
  return fmt::format("{}: entitled to {:.2f} GPUs and holds {:g}; used {} GPU-hours{}, was owed {}",
                     share.account(), share.entitled_gpus(), share.allocated_gpus(), gpu_hours(share.used()),
                     share.has_cap() ? " of a cap of " + gpu_hours(share.cap()) : "",
                     gpu_hours(share.owed()));
}

std::string describe_blocker(const Explanation& why, const proto::Blocker& blocker) {
  const Seconds left(blocker.protected_until() - why.now());
  return fmt::format("job {} of {}: {}{} on {}, {}", blocker.job(), blocker.account(),
                     blocker.weight() != 0 ? fmt::format("{}% of ", blocker.weight()) : "",
                     count_of(blocker.gpus(), "GPU"), blocker.host(),
                     left > Seconds(0) ? "protected for " + format_duration(left) + " more" : "unprotected");
}

std::string describe_cost(const Explanation& why) {
  if (!why.allocated()) return "none: unallocated, and preemptible at any moment";
  return fmt::format(
      "{} GPU-hours for each window{}", gpu_hours(why.window_cost()),
      why.has_limit_cost() ? ", and " + gpu_hours(why.limit_cost()) + " to its time limit" : "");
}

void add_details(const Explanation& why, Table& facts) {
  facts.add({"account", describe_account(why.account())});
  if (why.jobs_ahead() > 0) {
    facts.add({"ahead of it", fmt::format("{}, for {:g} GPU{}", count_of(why.jobs_ahead(), "job"),
                                          why.gpus_ahead(), why.gpus_ahead() == 1 ? "" : "s")});
  }
  for (const proto::Blocker& blocker : why.blockers())
    facts.add({"blocked by", describe_blocker(why, blocker)});
  if (why.has_earliest_start()) facts.add({"earliest start", when(why, why.earliest_start())});
  if (why.has_expected_start()) {
    facts.add({"expected start", when(why, why.expected_start())});
  } else if (why.stage() == "budget" || why.stage() == "placement") {
    facts.add({"expected start", "not known: it depends on when other jobs end"});
  }
  if (why.protected_until() > why.now()) facts.add({"window ends", when(why, why.protected_until())});
  if (why.has_deadline()) {
    facts.add(
        {"deadline", format_time(why.deadline()) + (why.deadline_at_risk() ? ", at risk" : ", not at risk")});
  }
  facts.add({"cost", describe_cost(why)});
  for (const std::string& remedy : why.remedies()) facts.add({"to start sooner", remedy});
}

}  // namespace

std::string gpu_hours(double gpu_seconds) {
  const double hours = gpu_seconds / kHour;
  if (hours < 0.0001) return hours < 0.00001 ? "0" : "0.0001";
  return hours < 100 ? fmt::format("{:.3g}", hours) : fmt::format("{:.0f}", hours);
}

Json share_json(const proto::AccountShare& share) {
  return Json::Object{{"account", share.account()},
                      {"share", share.share()},
                      {"entitlement", share.entitlement()},
                      {"entitled_gpus", share.entitled_gpus()},
                      {"funded", share.funded()},
                      {"cap_gpu_hours", if_known(share.has_cap(), share.cap() / kHour)},
                      {"used_gpu_hours", share.used() / kHour},
                      {"committed_gpu_hours", share.committed() / kHour},
                      {"owed_gpu_hours", share.owed() / kHour},
                      {"delivered_gpu_hours", share.delivered() / kHour},
                      {"allocated_gpus", share.allocated_gpus()},
                      {"unallocated_gpus", share.unallocated_gpus()},
                      {"waiting_gpus", share.waiting_gpus()},
                      {"why", or_null(share.why())}};
}

void print_explanation(const Explanation& why, bool as_json) {
  if (as_json) return print_json(explanation_json(why));
  Table facts;
  if (why.job() != 0) facts.add({"job", fmt::format("{} ({})", why.job(), proto::name_of(why.state()))});
  facts.add({"stage", why.stage()});
  facts.add({"reason", why.reason()});
  if (!proto::has_ended(why.state())) add_details(why, facts);
  facts.print();
}

}  // namespace gpurota::cli
