#include "scheduler/leader/records/tally.h"

#include "proto/names.h"

namespace gpurota::leader {

// Every series starts at zero, since Prometheus sees no increase in one that appears with its first event.
Tally::Tally() : flushes_({0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10}) {
  const std::vector<double> bounds{1, 10, 60, 300, 900, 3600, 14400, 86400};
  for (int kind = 0; kind < proto::JobClass_ARRAYSIZE; ++kind)
    waits_.try_emplace(static_cast<proto::JobClass>(kind), bounds);
  for (int rung = proto::ENDED_BY_EXIT; rung < proto::EndedBy_ARRAYSIZE; ++rung)
    stint_ends_[static_cast<proto::EndedBy>(rung)] = 0;
  for (int number = 0; number < proto::JobState_ARRAYSIZE; ++number) {
    if (const auto state = static_cast<proto::JobState>(number); proto::has_ended(state))
      job_ends_[state] = 0;
  }
}

void Tally::job_started(proto::JobClass job_class, Seconds wait) {
  if (const auto known = waits_.find(job_class); known != waits_.end()) known->second.observe(wait);
}

void Tally::stint_ended(const proto::Stint& stint, bool preempted) {
  if (const auto known = stint_ends_.find(stint.ended_by()); known != stint_ends_.end()) ++known->second;
  preemptions_ += preempted ? 1 : 0;
  hardware_faults_ += stint.hardware_fault() ? 1 : 0;
}

void Tally::job_ended(proto::JobState end) { ++job_ends_[end]; }

void Tally::flushed(Seconds took, bool failed) {
  flushes_.observe(took);
  ledger_failures_ += failed ? 1 : 0;
}

void Tally::write(metrics::Page& page) const {
  const auto waits =
      page.histogram("gpurota_first_wait_seconds", "How long jobs waited for their first GPUs.");
  for (const auto& [kind, times] : waits_) waits.add(times, {{"class", proto::name_of(kind)}});
  const auto stints = page.counter("gpurota_stints_ended_total", "Stints that have ended.");
  for (const auto& [rung, count] : stint_ends_) stints.add(count, {{"ended_by", std::string(name_of(rung))}});
  const auto jobs = page.counter("gpurota_jobs_ended_total", "Jobs that have ended.");
  for (const auto& [state, count] : job_ends_) jobs.add(count, {{"state", std::string(name_of(state))}});
  page.counter("gpurota_preemptions_total", "Stints that ended while another job was promised their GPUs.")
      .add(preemptions_);
  page.counter("gpurota_hardware_faults_total", "Stints that a fault of a GPU or a host ended.")
      .add(hardware_faults_);
  page.histogram("gpurota_leader_round_seconds", "How long the leader took to decide, commit and send.")
      .add(flushes_);
  page.counter("gpurota_leader_ledger_failures_total", "Commits that failed.").add(ledger_failures_);
}

}  // namespace gpurota::leader
