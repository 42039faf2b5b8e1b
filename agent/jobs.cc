#include "agent/jobs.h"

#include <algorithm>
#include <thread>

#include "agent/diagnosis.h"
#include "agent/job_record.h"
#include "agent/job_steps.h"
#include "agent/job_store.h"
#include "base/log.h"
#include "ckpt/park.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kHeartbeat{5};
constexpr Seconds kRetry{1};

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

Jobs::Jobs(EventLoop& loop, const Host& host, std::function<void(const proto::JobReport&)> on_report)
    : loop_(loop), host_(host), on_report_(std::move(on_report)) {
  send_heartbeats();
}

void Jobs::adopt(std::vector<proto::JobRecord> records) {
  for (proto::JobRecord& record : records) {
    Job& job = jobs_[record.status().job()];
    job.durable = record;
    job.record = std::move(record);
  }
  for (const auto& [id, job] : jobs_) advance(id);
}

void Jobs::assign(const proto::Assignment& assignment) {
  const uint64_t id = assignment.job();
  if (assignment.goal() == proto::GOAL_FORGET && !jobs_.contains(id)) return;
  Job& job = jobs_[id];
  if (job.forgetting) {
    if (assignment.goal() != proto::GOAL_FORGET) job.waiting = assignment;
  } else if (assignment.goal() == proto::GOAL_FORGET) {
    if (assignment.revision() >= job.record.assignment().revision()) forget(id, job);
  } else if (accept_assignment(job.record, assignment)) {
    advance(id);
  }
}

std::vector<proto::JobReport> Jobs::reports() const {
  std::vector<proto::JobReport> all;
  for (const auto& [id, job] : jobs_) {
    if (job.durable.has_status() && !job.forgetting) all.push_back(report_of(job.durable, read_clocks()));
  }
  return all;
}

void Jobs::advance(uint64_t id) {
  Job& job = jobs_.at(id);
  if (job.forgetting) return;
  if (!job.working) watch_init(id, job);
  const Now now = read_clocks();
  std::optional<Seconds> wake = plan(job.record, facts_for(job), now);
  if (const auto saved = persist(job, now); !saved) {
    log::error("job {} must wait: {}", id, saved.error().message);
    wake = now.monotonic + kRetry;
  } else if (!job.working && job.record.step() != proto::STEP_NONE) {
    start_step(id, job);
  }
  if (has_processes(job.record) && job.init && !job.init_watch && !job.working)
    wake = std::min(wake.value_or(Seconds::max()), now.monotonic + kRetry);
  job.timer = wake ? loop_.after(*wake - now.monotonic, [this, id] { advance(id); }) : nullptr;
}

Result<> Jobs::persist(Job& job, const Now& now) {
  // An inspection changes nothing, so there is no intent to record.
  proto::JobRecord record = job.record;
  if (record.step() == proto::STEP_INSPECT) record.set_step(proto::STEP_NONE);
  *record.mutable_saved() = job.durable.saved();
  record.set_boot_id(job.durable.boot_id());
  if (same(record, job.durable)) return {};
  TRY(save_record(host_, record, now));
  std::swap(job.durable, record);
  if (!same(record.status(), job.durable.status())) {
    log_changes(record.status(), job.durable.status());
    on_report_(report_of(job.durable, read_clocks()));
  }
  return {};
}

void Jobs::start_step(uint64_t id, Job& job) {
  log::debug("job {}: {}", id, proto::Step_Name(job.record.step()));
  job.working = true;
  std::thread([this, id, record = job.record] {
    loop_.post([this, id, outcome = run_step(host_, directory_of(host_, id), record)] {
      step_finished(id, outcome);
    });
  }).detach();
}

void Jobs::step_finished(uint64_t id, const Outcome& outcome) {
  Job& job = jobs_.at(id);
  const proto::Step step = job.record.step();
  if (outcome.setback)
    log::warn("job {}: {} failed: {}", id, proto::Step_Name(step), outcome.setback->message);
  job.working = false;
  if (step == proto::STEP_LAUNCH || step == proto::STEP_RESTORE || step == proto::STEP_REAP) {
    job.init.reset();
    job.init_watch.reset();
  }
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

void Jobs::forget(uint64_t id, Job& job) {
  const proto::JobReport& status = job.record.status();
  if (job.working || status.holds_gpus() ||
      !(proto::has_ended(status.state()) || status.state() == proto::STATE_PENDING)) {
    return log::warn("job {} is {}, so its record is kept", id, proto::name_of(status.state()));
  }
  job.forgetting = true;
  job.timer.reset();
  std::thread([this, id] {
    if (const auto deleted = delete_job(directory_of(host_, id)); !deleted)
      log::warn("{}", deleted.error().message);
    loop_.post([this, id] {
      const std::optional<proto::Assignment> waiting = std::move(jobs_.at(id).waiting);
      jobs_.erase(id);
      if (waiting) assign(*waiting);
    });
  }).detach();
}

/// Stores the parked job that holds the most, one at a time.
void Jobs::free_memory() {
  std::optional<std::pair<Bytes, uint64_t>> largest;
  for (const auto& [id, job] : jobs_) {
    if (job.memory_wanted) return;
    if (!can_be_stored(job.record, host_.abilities()) || job.record.status().holds_gpus()) continue;
    largest = std::max(largest, std::optional(std::pair(ckpt::total_used(job.record.parked()), id)));
  }
  if (!largest) return;
  jobs_.at(largest->second).memory_wanted = true;
  advance(largest->second);
}

void Jobs::send_heartbeats() {
  for (const auto& [id, job] : jobs_) {
    if (in_stint(job.durable)) on_report_(report_of(job.durable, read_clocks()));
  }
  heartbeat_ = loop_.after(kHeartbeat, [this] { send_heartbeats(); });
}

Facts Jobs::facts_for(const Job& job) const {
  const auto storable = [&](const auto& other) {
    return can_be_stored(other.second.record, host_.abilities());
  };
  Facts facts{.host = host_.config.name,
              .abilities = host_.abilities(),
              .moves_proven = host_.moves.proven().has_value(),
              .processes_gone = has_processes(job.record) && (!job.init || job.init->ended()),
              .memory_wanted = job.memory_wanted,
              .memory_coming = std::any_of(jobs_.begin(), jobs_.end(), storable)};
  if (!in_stint(job.record)) {
    facts.confinement =
        confinement_for(host_, host_.abilities(), fmt::format("job-{}", job.record.status().job()));
    facts.cannot_grant = cannot_grant(job);
  }
  return facts;
}

/// The agent checks for itself what the leader should already have seen to.
std::string Jobs::cannot_grant(const Job& job) const {
  const proto::Assignment& assignment = job.record.assignment();
  const uint32_t owner = assignment.spec().owner().uid();
  if (!assignment.spec().has_owner() || assignment.spec().argv().empty())
    return "the leader did not say what to run";
  if (owner == 0 && !host_.config.allow_root) return "this host does not run jobs as root";
  if (::geteuid() != 0 && owner != ::geteuid())
    return "the agent is not root, and runs only its own user's jobs";
  for (const std::string& gpu : assignment.gpus()) {
    const auto& own = host_.info.gpus();
    if (std::none_of(own.begin(), own.end(), [&](const proto::Gpu& known) { return known.uuid() == gpu; })) {
      return "this host has no GPU " + gpu;
    }
    for (const auto& [id, other] : jobs_) {
      // Until its release is durable, a restarted agent would take the GPU to be that job's still.
      for (const proto::JobRecord* record : {&other.record, &other.durable}) {
        if (&other != &job && record->status().holds_gpus() &&
            std::count(record->gpus().begin(), record->gpus().end(), gpu) > 0) {
          return fmt::format("job {} still holds {}", id, gpu);
        }
      }
    }
  }
  return "";
}

}  // namespace gpurota::agent
