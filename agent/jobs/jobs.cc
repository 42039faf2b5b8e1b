#include "agent/jobs/jobs.h"

#include <algorithm>

#include "agent/jobs/record_files.h"
#include "agent/logic/grant.h"
#include "agent/logic/job_images.h"
#include "agent/logic/job_record.h"
#include "agent/steps/job_site.h"
#include "agent/steps/steps.h"
#include "base/log.h"
#include "base/nvidia/nvml_access.h"
#include "base/threads.h"
#include "proto/image_fit.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kHeartbeat{5};

std::vector<std::string> listed(const auto& gpus) { return {gpus.begin(), gpus.end()}; }

bool same(const auto& a, const auto& b) { return a.SerializeAsString() == b.SerializeAsString(); }

void log_changes(const proto::JobReport& before, const proto::JobReport& after) {
  if (before.state() != after.state() || before.reason() != after.reason()) {
    log::info("job {} is {}{}{}", after.job(), proto::name_of(after.state()),
              after.reason().empty() ? "" : ": ", after.reason());
  }
  if (before.settled_revision() != after.settled_revision() && after.has_refusal())
    log::warn("{}", after.refusal().message());
}

}  // namespace

Jobs::Jobs(EventLoop& loop, const Host& host, Handlers handlers)
    : loop_(loop), host_(host), handlers_(std::move(handlers)) {
  send_heartbeats();
}

void Jobs::carry_on(std::vector<proto::JobRecord> records) {
  const Slicer::Hold until_all_are_seated = host_.seating.slicer().hold_turns();
  for (proto::JobRecord& record : records) {
    const JobDirectory directory = directory_of(host_, record.status().job());
    if (record.status().state() == proto::STATE_RUNNING && record.step() != proto::STEP_PARK &&
        record.step() != proto::STEP_PAUSE && record.saving() == proto::STEP_NONE && !record.discarded()) {
      JobSite(host_, directory, record).set_seated(true);
    }
    Job& job = jobs_[record.status().job()];
    job.durable = record;
    job.record = std::move(record);
    for (proto::KeptImage& image : *job.record.mutable_images()) {
      // The host has been given another shared tier, where this image is not yet.
      const proto::ImageInfo& info = image.info();
      if (info.local() && !host_.tiers.id().empty() && info.tier() != host_.tiers.id())
        lose_copy(job.record, info.number(), Tier::kShared);
    }
  }
  for (const auto& [id, job] : jobs_) advance(id);
}

void Jobs::assign(const proto::Assignment& assignment) {
  const uint64_t id = assignment.job();
  const bool deletes = assignment.goal() == proto::GOAL_FORGET || assignment.goal() == proto::GOAL_DISCARD;
  if (deletes && !jobs_.contains(id)) return;
  Job& job = jobs_[id];
  const proto::Assignment& last = job.record.assignment();
  if (job.forgetting || job.record.discarded()) {
    if (!deletes) job.waiting = assignment;
    if (assignment.goal() == proto::GOAL_DISCARD && job.waiting && job.waiting->visit() <= assignment.visit())
      job.waiting.reset();
  } else if (assignment.goal() == proto::GOAL_DISCARD) {
    if (assignment.visit() >= job.record.status().visit()) discard(id, job);
  } else if (assignment.goal() == proto::GOAL_FORGET) {
    if (assignment.revision() >= last.revision()) forget(id, job);
  } else if (job.record.has_assignment() && assignment.visit() > job.record.status().visit()) {
    job.waiting = assignment;
    discard(id, job);
  } else if (accept_assignment(job.record, assignment)) {
    if (assignment.goal() == proto::GOAL_CANCEL) host_.tiers.abandon(id);
    advance(id);
  }
}

std::vector<proto::JobReport> Jobs::reports() const {
  std::vector<proto::JobReport> all;
  for (const auto& [id, job] : jobs_) {
    if (is_reported(job)) all.push_back(report(job));
  }
  return all;
}

bool Jobs::is_reported(const Job& job) {
  return job.durable.has_status() && !job.forgetting && !job.record.discarded();
}

std::vector<const proto::JobRecord*> Jobs::records() const {
  std::vector<const proto::JobRecord*> all;
  for (const auto& [id, job] : jobs_) {
    if (is_reported(job)) all.push_back(&job.durable);
  }
  return all;
}

const proto::JobRecord* Jobs::find(uint64_t id) const {
  const auto job = jobs_.find(id);
  return job == jobs_.end() ? nullptr : &job->second.durable;
}

const proto::JobRecord* Jobs::find_by_process(pid_t pid) const {
  for (const auto& [id, job] : jobs_) {
    if (!has_processes(job.record) && !job.working) continue;
    if (JobSite(host_, directory_of(host_, id), job.record).has_process(pid)) return &job.durable;
  }
  return nullptr;
}

void Jobs::health_changed() {
  for (const auto& [id, job] : jobs_) {
    if (job.record.status().holds_gpus() && !handlers_.gpus.ruin_of(listed(job.record.gpus())).empty())
      advance(id);
  }
}

void Jobs::note_own_fault(const std::string& gpu, const std::string& fault) {
  for (auto& [id, job] : jobs_) {
    if (holds(job.record, gpu)) job.own_fault = fault;
  }
}

std::string Jobs::occupant(const std::string& gpu) const {
  for (const auto& [id, job] : jobs_) {
    if (gpu.empty() ? has_processes(job.record) || job.record.status().holds_gpus() : holds(job.record, gpu))
      return fmt::format("job {}", id);
  }
  return "";
}

void Jobs::advance(uint64_t id) {
  Job& job = jobs_.at(id);
  if (job.forgetting) return;
  if (job.record.discarded()) {
    // With a full disk it is killed all the same.
    (void)persist(job, read_clocks());
    if (!job.working) delete_record(id, job);
    return;
  }
  if (!job.working) watch_init(id, job);
  if (!in_stint(job.record)) job.meter.stop();
  if (in_stint(job.record) && host_.nvml) job.meter.start(loop_, *host_.nvml, listed(job.record.gpus()));
  if (!job.record.status().holds_gpus()) job.own_fault.clear();
  const Now now = read_clocks();
  const Facts facts = facts_for(job);
  std::optional<Seconds> wake = plan(job.record, facts, now);
  if (is_interactive(job.record)) {
    plan_idleness(job.record, job.idle_watch.look(host_, directory_of(host_, id), job.record, job.working),
                  facts);
    publish_images(job.record);
    if (has_processes(job.record))
      wake = std::min(wake.value_or(Seconds::max()), now.monotonic + IdleWatch::kPeriod);
  }
  if (const auto saved = persist(job, now); !saved) {
    log::error("job {} must wait: {}", id, saved.error().message);
    wake = now.monotonic + kRetry;
  } else if (!job.working && job.record.step() != proto::STEP_NONE) {
    start_step(id, job);
  }
  for (const auto again : {hurry_cancel(id, job, now), keep_shared(id, job, now)}) {
    if (again) wake = std::min(wake.value_or(Seconds::max()), *again);
  }
  watch_progress(id, job);
  watch_memory();
  if (has_processes(job.record) && job.init && !job.init_watch && !job.working)
    wake = std::min(wake.value_or(Seconds::max()), now.monotonic + kRetry);
  job.timer = wake ? loop_.after(*wake - now.monotonic, [this, id] { advance(id); }) : nullptr;
}

Result<> Jobs::persist(Job& job, const Now& now) {
  // An inspection or an audit changes nothing, so there is no intent to record.
  proto::JobRecord record = job.record;
  if (record.step() == proto::STEP_INSPECT || record.step() == proto::STEP_AUDIT) {
    record.set_step(proto::STEP_NONE);
  }
  record.clear_audit_at();
  record.clear_sharing();
  *record.mutable_saved() = job.durable.saved();
  record.set_boot_id(job.durable.boot_id());
  if (same(record, job.durable)) return {};
  TRY(save_record(host_, record, now));
  std::swap(job.durable, record);
  if (!same(record.status(), job.durable.status()) && is_reported(job)) {
    log_changes(record.status(), job.durable.status());
    tell(job);
  }
  return {};
}

void Jobs::start_step(uint64_t id, Job& job) {
  log::debug("job {}: {}", id, proto::Step_Name(job.record.step()));
  job.working = true;
  job.step_serial = ++steps_begun_;
  job.step_deadline.reset();
  run_detached([this, id, serial = job.step_serial, record = job.record] {
    const bool reaping = record.step() == proto::STEP_REAP;
    const nvml::Patience patience(reaping ? kReapPatience : Seconds(0));
    const Seconds began = monotonic_now();
    Outcome outcome = run_step(host_, directory_of(host_, id), record);
    loop_.post([this, step = record.step(), took = monotonic_now() - began,
                failed = outcome.setback.has_value()] { handlers_.on_step(step, took, failed); });
    // A job can die of a fault, or be parked with its damage, before the driver's word of it has been heard.
    const bool failed = reaping && record.ending() != proto::ENDING_CANCEL && outcome.exit_code != 0;
    if (in_stint(record) && (failed || record.step() == proto::STEP_PARK))
      handlers_.gpus.catch_up(listed(record.gpus()));
    loop_.post([this, id, serial, done = std::move(outcome)] {
      // A cancel may have left this step behind.
      const auto found = jobs_.find(id);
      if (found != jobs_.end() && found->second.step_serial == serial) step_finished(id, done);
    });
  });
}

void Jobs::step_finished(uint64_t id, Outcome outcome) {
  Job& job = jobs_.at(id);
  const proto::Step step = job.record.step();
  job.step_serial = 0;
  if (step == proto::STEP_DUMP && is_copy_stuck(job.record)) job.share_at = {};
  if (outcome.setback)
    log::warn("job {}: {} failed: {}", id, proto::Step_Name(step), outcome.setback->message);
  if (outcome.setback && outcome.shortage != Shortage::kNone && is_reported(job) &&
      make_room(id, outcome.shortage))
    return;
  job.working = false;
  if (job.record.discarded()) return advance(id);
  if (step == proto::STEP_LAUNCH || step == proto::STEP_RESTORE || step == proto::STEP_REAP) {
    job.init.reset();
    job.init_watch.reset();
  }
  if (step != proto::STEP_AUDIT && in_stint(job.record))
    outcome.use = job.meter.take(host_.seating.take_figures(id));
  finish_step(job.record, outcome, facts_for(job), read_clocks());
  job.memory_wanted = job.memory_wanted && can_be_stored(job.record, host_.abilities());
  advance(id);
  if (outcome.setback && outcome.setback->kind == ckpt::Setback::Kind::kShortOfMemory) free_memory();
}

/// An init is watched directly, so its end is seen whatever has become of its supervisor.
void Jobs::watch_init(uint64_t id, Job& job) {
  if (!has_processes(job.record)) return;
  if (!job.init) job.init = directory_of(host_, id).find_init();
  if (!job.init || job.init_watch || job.init->ended()) return;
  job.init_watch = loop_.on_readable(job.init->fd(), [this, id] {
    jobs_.at(id).init_watch.reset();
    advance(id);
  });
}

void Jobs::send_heartbeats() {
  for (auto& [id, job] : jobs_) {
    if (in_stint(job.durable) && is_reported(job)) tell(job);
  }
  heartbeat_ = loop_.after(kHeartbeat, [this] { send_heartbeats(); });
}

Facts Jobs::facts_for(const Job& job) const {
  Facts facts{.host = host_.config.name,
              .abilities = host_.abilities(),
              .moves_proven = host_.moves.proven().has_value(),
              .processes_gone = has_processes(job.record) && (!job.init || job.init->ended()),
              .memory_wanted = job.memory_wanted,
              .memory_coming = any_can_be_stored()};
  facts.tier = host_.tiers.id();
  facts.stopping = stopping_;
  if (job.record.status().holds_gpus()) facts.ruin = handlers_.gpus.ruin_of(listed(job.record.gpus()));
  facts.own_fault = job.own_fault;
  if (job.record.status().state() == proto::STATE_STORED && !job.record.images().empty())
    facts.misfit = proto::misfit(host_.info, newest_image(job.record)->info().needs()).value_or("");
  if (!in_stint(job.record)) {
    facts.confinement =
        host_.confinement_for(host_.abilities(), fmt::format("job-{}", job.record.status().job()));
  }
  if (job.record.assignment().incarnation() > job.record.status().incarnation())
    facts.cannot_grant = cannot_grant(job);
  return facts;
}

std::string Jobs::cannot_grant(const Job& job) const {
  if (std::string why = handlers_.gpus.why_unfit(listed(job.record.assignment().gpus())); !why.empty())
    return why;
  std::vector<const proto::JobRecord*> holders;
  for (const auto& [id, other] : jobs_) {
    // Until its release is durable, a restarted agent would take the GPUs to be that job's still.
    const proto::JobRecord& record = other.record.status().holds_gpus() ? other.record : other.durable;
    if (&other != &job && record.status().holds_gpus()) holders.push_back(&record);
  }
  return why_not_grant(job.record.assignment(), host_.config, host_.info, holders, handlers_.gpus.taken());
}

}  // namespace gpurota::agent
