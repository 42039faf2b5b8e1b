// Stands in for a supervisor's process and its socket, and for the launch of a job. What a supervisor does
// with a request, and about the lease, is the product's own.

#include <algorithm>

#include "agent/lease.h"
#include "agent/steps/job_environment.h"
#include "agent/steps/supervisor_client.h"
#include "agent/supervisor/launch.h"
#include "agent/supervisor/requests.h"
#include "base/text.h"
#include "tests/simulation/stand_ins/job_start.h"

namespace gpurota {

using simulation::here;
using simulation::world;

namespace simulation {

struct Errand {
  proto::SupervisorRequest request;
  std::function<void()> on_end;
  /// Absent if the supervisor died first.
  std::optional<ckpt::Attempt> reply;
};

struct Supervisor {
  Actor& actor;
  std::deque<std::shared_ptr<Errand>> errands;
  std::function<void()> wake = [] {};
};

namespace {

void supervise(Supervisor& supervisor, const agent::JobDirectory& directory) {
  const agent::JobLease lease(directory);
  for (pid_t watched = 0;;) {
    const double left = lease.left().count();
    lease.uphold();
    if (!supervisor.errands.empty()) {
      const std::shared_ptr<Errand> errand = supervisor.errands.front();
      errand->reply = carry_out(directory, errand->request);
      supervisor.errands.pop_front();
      errand->on_end();
      continue;
    }
    const auto init = directory.find_init();
    if (!init) return world().timeline.kill(supervisor.actor);
    if (std::exchange(watched, init->pid()) != init->pid()) {
      here().copy_with(watched)->when_ended([&machine = here(), path = directory.path()] {
        if (machine.supervisors.contains(path)) machine.supervisors.at(path)->wake();
      });
    }
    supervisor.wake = world().timeline.waker();
    world().timeline.sleep(world().scenario.lease == 0 ? kNever
                           : left > 0                  ? std::min(left, 1.0) + 1e-6
                                                       : 0.25);
    supervisor.wake = [] {};
  }
}

Supervisor& reach_supervisor(const agent::JobDirectory& directory) {
  Machine& machine = here();
  std::shared_ptr<Supervisor>& supervisor = machine.supervisors[directory.path()];
  if (supervisor) return *supervisor;
  Actor& actor =
      world().timeline.start(fmt::format("{}.sv{}", machine.name, base_name(directory.path())), machine);
  supervisor = std::make_shared<Supervisor>(actor);
  machine.supervisor_actors.push_back(&actor);
  actor.on_end = [&machine, &actor, path = directory.path()] {
    std::erase(machine.supervisor_actors, &actor);
    const auto ended = machine.supervisors.extract(path);
    for (const auto& errand : ended.mapped()->errands) errand->on_end();
  };
  world().timeline.start_thread(0.001, actor, [supervisor, directory] { supervise(*supervisor, directory); });
  return *supervisor;
}

}  // namespace
}  // namespace simulation

namespace agent {

ckpt::Attempt ask_supervisor(
    const JobDirectory& directory, const std::optional<Cgroup>& /*home*/,
    // NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the product's
    proto::SupervisorRequest request) {
  constexpr int kMostTries = 3;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (request.step() != proto::STEP_DUMP) TRY(JobLease(directory).await());
    simulation::Supervisor& supervisor = simulation::reach_supervisor(directory);
    const auto errand = std::make_shared<simulation::Errand>(request, world().timeline.waker());
    supervisor.errands.push_back(errand);
    supervisor.wake();
    here().act();
    world().timeline.sleep(simulation::kNever);
    if (errand->reply) return *errand->reply;
    simulation::reach("a supervisor died with a request under way");
  }
  return fail("its supervisor keeps dying");
}

void retire_outdated_supervisor(const JobDirectory& /*directory*/) {}

void kill_supervisor(const JobDirectory& directory) {
  const auto found = here().supervisors.find(directory.path());
  if (found != here().supervisors.end()) world().timeline.kill(found->second->actor);
}

Result<> await_supervisor_end(const JobDirectory& directory, Seconds timeout) {
  if (wait_until([&] { return !here().supervisors.contains(directory.path()); }, timeout)) return {};
  kill_supervisor(directory);
  return fail("its supervisor is still at work");
}

/// The real one tries ports.
std::vector<std::string> job_environment(const proto::JobRecord& job, const Config& /*config*/,
                                         const std::string& /*kit_path*/) {
  return {std::to_string(job.assignment().rank().rank()), std::to_string(job.status().starts())};
}

Result<JobLog> open_log(const proto::JobSpec& /*spec*/, const std::string& path, bool /*follow*/) {
  return JobLog{Fd(), path};
}

ckpt::Attempt launch(const JobDirectory& directory, const proto::SupervisorRequest& request,
                     LaunchFiles /*files*/, const std::function<Result<>(pid_t)>& on_created) {
  const proto::JobSpec& spec = request.spec();
  simulation::dawdle();
  return simulation::start_copy({.job = *parse_number<int>(spec.argv(0)),
                                 .rank = *parse_number<int>(spec.environment(0)),
                                 .restart_count = *parse_number<int>(spec.environment(1))},
                                request.confinement().cgroup(), directory.status(), on_created);
}

}  // namespace agent
}  // namespace gpurota
