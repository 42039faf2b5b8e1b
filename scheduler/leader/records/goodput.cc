#include "scheduler/leader/records/goodput.h"

#include <algorithm>
#include <cmath>

#include "proto/names.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/lost_work.h"

namespace gpurota::leader {
namespace {

using policy::Part;
using policy::Span;
using policy::Time;

void add(proto::Goodput& sum, Part part, double gpu_seconds) {
  const auto plus = [&](double so_far) { return std::max(so_far + gpu_seconds, 0.0); };
  switch (part) {
    case Part::kUseful:
      return sum.set_useful(plus(sum.useful()));
    case Part::kQueueing:
      return sum.set_queueing(plus(sum.queueing()));
    case Part::kStartUp:
      return sum.set_start_up(plus(sum.start_up()));
    case Part::kSwitching:
      return sum.set_switching(plus(sum.switching()));
    case Part::kFaults:
      return sum.set_faults(plus(sum.faults()));
    case Part::kDoneAgain:
      return sum.set_done_again(plus(sum.done_again()));
  }
}

Time counted_to(const Job& job) {
  if (job.work().has_counted_to_at()) return Seconds(job.work().counted_to_at());
  // The first release counted nothing, so the stints that ended under it are left out.
  return Seconds(job.has_released_at() ? job.released_at() : job.submitted_at());
}

Span wait_until(const Job& job, Time until) {
  const Time from = counted_to(job);
  // The replicas of a whole do its waiting.
  const bool waits = !job.work().rests() && !is_whole(job);
  return {policy::part_of_waiting(job.work().after_fault()), from, waits ? std::max(from, until) : from};
}

void count_wait(State& state, Job& job, Time until) {
  count_span(state, job, wait_until(job, until));
  job.mutable_work()->set_counted_to_at(std::max(until, counted_to(job)).count());
}

void count_wait_so_far(State& state, Job& job) {
  count_wait(state, job, job.has_holding() ? Seconds(job.holding().acquired_at()) : state.now);
}

/// How long the stint's members ran before the first of them was struck. The others could only wait for it.
Seconds ran_unharmed(const Job& job, const proto::Stint& stint) {
  Seconds ran = duration(stint.ran_s());
  if (!stint.hardware_fault()) return ran;
  for (const proto::Member& member : job.members()) {
    for (const proto::Stint& own : member.report().stints()) {
      if (own.incarnation() == stint.incarnation() && (member.lost() || own.hardware_fault()))
        ran = std::min(ran, duration(own.ran_s()));
    }
  }
  return ran;
}

struct Run {
  Time began{};
  policy::Course course;
};

/// Only lengths are taken from the stint, since its host's wall clock is not the ledger's.
Run run_of(const Job& job, const proto::Stint& stint, Time acquired) {
  const Seconds held = duration(stint.held_s());
  const Seconds ran = std::min(duration(stint.ran_s()), held);
  const Time began = acquired + std::min(duration(stint.began() - stint.acquired()), held - ran);
  const Time stopped = began + std::min(ran, ran_unharmed(job, stint));
  const proto::EndedBy before = job.last_stint().ended_by();
  const bool resumes =
      (before == proto::ENDED_BY_PARK || before == proto::ENDED_BY_STORE) && !job.work().after_fault();
  const Seconds warming = resumes ? Seconds(0) : duration(stint.first_kernel_s());
  return {began,
          {acquired, std::min(began + warming, stopped), stopped, acquired + held, resumes,
           stint.ended_by() == proto::ENDED_BY_FAULT}};
}

/// Adds what the job has done after `from` and has not yet been booked.
void add_open_spans(const State& state, const Job& job, Time from, proto::Goodput& sum) {
  for (const Span& span : open_spans(state, job)) {
    const Seconds length = std::min(span.to, state.now) - std::max(span.from, from);
    if (length > Seconds(0)) add(sum, span.part, length.count() * size_of(job));
  }
}

void tend(State& state, Job& job) {
  if (job.holding().has_stint()) return;
  if (count_loss(state, job)) count_setback(state, job);
  const bool rests = !job.has_holding() && (is_held(job) || is_idle(job) || is_deferred(job));
  if (rests == job.work().rests()) return;
  count_wait_so_far(state, job);
  job.mutable_work()->set_rests(rests);
}

}  // namespace

void count_span(State& state, Job& job, const Span& span, int sign) {
  if (span.to <= span.from) return;
  const double gpus = sign * size_of(job);
  add(*job.mutable_work()->mutable_goodput(), span.part, gpus * (span.to - span.from).count());
  state.goodput.add(span, gpus);
  add_span_to_activity(state, job, span, sign);
}

void count_stint(State& state, Job& job, const proto::Stint& stint, Time acquired,
                 const std::vector<policy::UsageRecord>& charges) {
  const Run run = run_of(job, stint, acquired);
  count_wait(state, job, acquired);
  for (const Span& span : policy::spans_of(run.course)) count_span(state, job, span);
  proto::JobWork& work = *job.mutable_work();
  work.set_counted_to_at(run.course.released.count());
  work.set_rests(false);
  // A job that waits after an exit is being tried again.
  work.set_after_fault(run.course.faulted || stint.ended_by() == proto::ENDED_BY_EXIT);
  if (stint.hardware_fault()) {
    work.mutable_goodput()->set_interruptions(work.goodput().interruptions() + 1);
    state.goodput.add_interruption(run.course.stopped);
  }
  keep_work(state, job, stint, run.began, run.course, charges);
}

void count_setback(State& state, Job& job) {
  count_wait_so_far(state, job);
  job.mutable_work()->set_after_fault(true);
}

void count_end(State& state, Job& job) {
  count_loss(state, job);
  if (!job.has_holding() || !stint_is_recorded(job)) count_wait(state, job, state.now);
  forget_work(state, job);
}

void tend_goodput(State& state) {
  for (const JobId id : state.changed) {
    if (const auto job = state.jobs.find(id); job != state.jobs.end()) tend(state, job->second);
  }
  state.goodput.set_capacity(capacity_of(state), state.now);
  state.goodput.save(state.ledger);
}

std::array<Span, 4> open_spans(const State& state, const Job& job) {
  if (!job.holding().has_stint()) return {wait_until(job, state.now)};
  const proto::Stint& stint = job.holding().stint();
  const Time acquired = std::min(Seconds(job.holding().acquired_at()), state.now - duration(stint.held_s()));
  const auto [start, run, stop] = policy::spans_of(run_of(job, stint, acquired).course);
  return {wait_until(job, acquired), start, run, stop};
}

proto::Goodput goodput_of(const State& state, const Job& job) {
  proto::Goodput goodput = job.work().goodput();
  if (!proto::has_ended(job.state())) add_open_spans(state, job, -policy::kNever, goodput);
  return goodput;
}

void add_goodput(proto::Goodput& sum, const proto::Goodput& more) {
  add(sum, Part::kUseful, more.useful());
  add(sum, Part::kQueueing, more.queueing());
  add(sum, Part::kStartUp, more.start_up());
  add(sum, Part::kSwitching, more.switching());
  add(sum, Part::kFaults, more.faults());
  add(sum, Part::kDoneAgain, more.done_again());
  sum.set_interruptions(sum.interruptions() + more.interruptions());
}

Result<> show_goodput(State& state, Ticket ticket, const proto::AskGoodput& request) {
  if (!std::isfinite(request.since())) return fail("the time to count from is not a number");
  const Time from = state.goodput.start_for(state.now - duration(state.wall - request.since()));
  const GoodputBook::Sum booked = state.goodput.sum(from, state.now);
  proto::ClusterGoodput answer;
  proto::Goodput& jobs = *answer.mutable_jobs();
  for (size_t part = 0; part < policy::kParts; ++part)
    add(jobs, static_cast<Part>(part), booked.jobs.parts.at(part));
  jobs.set_interruptions(booked.jobs.interruptions);
  for (const auto& [id, job] : state.jobs) add_open_spans(state, job, from, jobs);
  answer.set_from(state.to_wall(from));
  answer.set_to(state.wall);
  answer.set_capacity_gpu_seconds(booked.capacity_gpu_seconds);
  const RepairCounts repairs = count_repairs(state, answer.from());
  answer.set_repairs(repairs.repairs);
  answer.set_repairs_by_person(repairs.by_person);
  *state.answer(ticket).mutable_goodput() = answer;
  return {};
}

}  // namespace gpurota::leader
