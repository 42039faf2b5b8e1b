#include "cli/views/explanation.h"

#include "cli/output.h"
#include "proto/names.h"
#include "scheduler/json/accounts.h"

namespace gpurota::cli {

namespace {

using proto::Explanation;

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
