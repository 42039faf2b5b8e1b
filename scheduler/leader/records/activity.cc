#include "scheduler/leader/records/activity.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/activity_record.pb.h"
#include "scheduler/activity/gauges.h"
#include "scheduler/activity/summary.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/records/goodput.h"

namespace gpurota::leader {

using activity::Book;
using policy::Time;

class ActivityBook {
 public:
  explicit ActivityBook(Time began) : kept(began), levels(began) {}

  /// As the ledger has it after each flush.
  Book kept;
  /// What the gauges have booked since they were last settled. Levels change with almost every event, so
  /// they are not written each time.
  Book levels;
  activity::Gauges gauges;
};

namespace {

constexpr std::string_view kPageKind = "activity";
constexpr std::string_view kStartKind = "activity-start";

/// Two significant figures, so that a day's waits make a short list however many jobs it had.
double rounded_wait(double seconds) {
  if (seconds < 1) return std::round(seconds * 100) / 100;
  const double unit = std::pow(10, std::floor(std::log10(seconds)));
  return std::round(seconds / unit * 10) * unit / 10;
}

/// `stint` is the job's first, or null if it has had none.
void add_wait(Book& book, const Job& job, const proto::Goodput& goodput, const proto::Stint* stint) {
  const proto::JobSpec& spec = job.spec();
  Seconds wait(size_of(job) > 0 ? goodput.queueing() / size_of(job) : 0);
  if (stint != nullptr) {
    wait +=
        std::min(duration(stint->began() - stint->acquired()), duration(stint->held_s() - stint->ran_s()));
  }
  book.add_wait(spec.account(), Seconds(job.has_ready_at() ? job.ready_at() : job.submitted_at()),
                {.job_class = spec.job_class(),
                 .unallocated = spec.min_runtime_s() <= 0,
                 .gpus = spec.gpus(),
                 .seconds = rounded_wait(wait.count()),
                 .waiting = stint == nullptr || stint->began() == 0});
}

void add_holding(Book& book, const State& state, const Job& job, Time acquired, Time released,
                 const std::vector<policy::UsageRecord>& charges) {
  const std::string& account = job.spec().account();
  book.add(account, activity::kHeld, size_of(job), acquired, released);
  for (const policy::UsageRecord& usage : charges) {
    const double worth = usage.gpus * state.budgets.charge_rate(usage.gpu_type);
    book.add(account, activity::kAllocated, usage.gpus, usage.from, usage.to);
    book.add(account, activity::kUsed, worth, usage.from, usage.to);
  }
}

/// A host reports one sum for the stint, so it is spread evenly over that.
void add_busy(Book& book, const Job& job, const proto::Stint& stint, Time acquired) {
  const Seconds held = duration(stint.held_s());
  if (!stint.has_busy_s() || held <= Seconds(0)) return;
  const double busy_gpus = std::min(duration(stint.busy_s()) / held, 1.0) * job.spec().gpus();
  book.add(job.spec().account(), activity::kBusy, busy_gpus, acquired, acquired + held);
  book.add(job.spec().account(), activity::kTimed, size_of(job), acquired, acquired + held);
}

/// Adds what a job that has not ended has done since its last stint.
void add_open(Book& book, const State& state, const Job& job) {
  for (const policy::Span& span : open_spans(state, job)) {
    book.add(job.spec().account(), activity::measure_of(span.part), size_of(job), span.from,
             std::min(span.to, state.now));
  }
  const proto::Holding& holding = job.holding();
  const proto::Stint* stint = holding.has_stint() ? &holding.stint() : nullptr;
  if (job.has_holding() && !stint_is_recorded(job)) {
    const Time acquired =
        std::min(Seconds(holding.acquired_at()), state.now - duration(holding.stint().held_s()));
    add_holding(book, state, job, acquired, state.now, charges_of(job, acquired, state.now - acquired));
    if (stint != nullptr) add_busy(book, job, *stint, acquired);
  }
  if (!job.has_released_at() && !job.work().rests() && !is_whole(job))
    add_wait(book, job, goodput_of(state, job), stint);
}

}  // namespace

void load_activity(State& state) {
  const auto starts = state.ledger.records<proto::ActivityStart>(kStartKind);
  proto::ActivityStart start;
  start.set_began_at(starts.empty() ? state.now.count() : starts.front().second.began_at());
  if (starts.empty()) state.ledger.put_record(kStartKind, "", start);
  state.activity = std::make_shared<ActivityBook>(Seconds(start.began_at()));
  for (const auto& [key, record] : state.ledger.records<proto::ActivityRecord>(kPageKind))
    state.activity->kept.restore(record);
  state.activity->kept.age(state.now);
}

void save_activity(State& state) {
  for (const proto::ActivityRecord& record : state.activity->kept.take_records()) {
    const std::string key = fmt::format("{}/{}/{}", record.length_s(), record.start_at(), record.account());
    if (record.changes().empty() && record.waits().empty()) {
      state.ledger.drop_record(kPageKind, key);
    } else {
      state.ledger.put_record(kPageKind, key, record);
    }
  }
}

void record_levels(State& state) {
  const double capacity = capacity_of(state);
  state.activity->gauges.look(state.policy->levels(state.now), capacity, state.now, state.activity->levels);
}

void settle_levels(State& state) {
  ActivityBook& books = *state.activity;
  books.gauges.settle(state.now, books.levels);
  books.kept.age(state.now);
  books.kept.absorb(std::exchange(books.levels, Book(books.kept.began())));
}

void add_span_to_activity(State& state, const Job& job, const policy::Span& span, int sign) {
  state.activity->kept.add(job.spec().account(), activity::measure_of(span.part), sign * size_of(job),
                           span.from, span.to);
}

void add_stint_to_activity(State& state, const Job& job, const proto::Stint& stint, Time acquired,
                           const std::vector<policy::UsageRecord>& charges) {
  Book& book = state.activity->kept;
  const Time released = acquired + duration(stint.held_s());
  add_holding(book, state, job, acquired, released, charges);
  add_busy(book, job, stint, acquired);
  if (stint.hardware_fault()) book.count(job.spec().account(), activity::kInterruptions, released);
  if (is_switch(stint.ended_by())) book.count(job.spec().account(), activity::kSwitches, released);
  if (!job.has_released_at() && stint.began() != 0) add_wait(book, job, job.work().goodput(), &stint);
}

void add_refund_to_activity(State& state, const Job& job, double worth, Time from, Time to) {
  state.activity->kept.add(job.spec().account(), activity::kUsed, -worth, from, to);
}

Result<> show_activity(State& state, Ticket ticket, const proto::AskActivity& request) {
  const ActivityBook& books = *state.activity;
  Book open(books.kept.began());
  activity::Gauges(books.gauges).settle(state.now, open);
  for (const auto& [id, job] : state.jobs) add_open(open, state, job);
  proto::Activity answer = TRY(activity::summarise({.books = {&books.kept, &books.levels, &open},
                                                    .end = state.now,
                                                    .skew = Seconds(state.wall) - state.now,
                                                    .usual_length = state.budgets.lookback,
                                                    .budgets = &state.budgets,
                                                    .accounts = state.policy->accounts(state.now)},
                                                   request));
  const RepairCounts repairs = count_repairs(state, answer.from(), answer.intervals().rbegin()->to());
  answer.set_repairs(repairs.repairs);
  answer.set_repairs_by_person(repairs.by_person);
  answer.set_has_charge_rates(!state.budgets.charge_rates.empty());
  std::set<std::string_view> models;
  for (const auto& [name, host] : state.hosts) {
    if (!takes_jobs(host)) continue;
    for (const proto::Gpu& gpu : host.info.gpus()) models.insert(gpu.model());
  }
  for (const std::string_view model : models) answer.add_gpu_models(std::string(model));
  *state.answer(ticket).mutable_activity() = std::move(answer);
  return {};
}

}  // namespace gpurota::leader
