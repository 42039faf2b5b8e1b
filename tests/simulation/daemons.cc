#include "tests/simulation/daemons.h"

#include "agent/cluster/user_names.h"
#include "agent/core.h"
#include "agent/host/topology.h"
#include "agent/jobs/record_files.h"
#include "base/files.h"
#include "scheduler/leader/leadership.h"
#include "tests/simulation/world/world.h"

namespace gpurota {

proto::User agent::with_names(proto::User user) {
  user.set_name(fmt::format("user{}", user.uid()));
  return user;
}

/// There are no device files to take the numbers from.
void agent::describe_topology(Host& host) {
  for (HostGpu& gpu : host.gpus) gpu.device = gpu.info.index();
}

namespace simulation {
namespace {

constexpr Seconds kTimeout{4};
constexpr double kRestartDelay = 0.5;
constexpr std::string_view kBudgets =
    "[accounts.a0]\nshare = 1\n[accounts.a1]\nshare = 2\n[accounts.a2]\nshare = 3\n";

agent::Config config_of(const Machine& host) {
  return {.state_directory = parent_of(std::string(kJobsDirectory)),
          .name = host.name,
          .leader = "/simulated/leader/leader.sock",
          .leader_timeout = kTimeout,
          .address = host.name,
          .device_directory = "/simulated/dev",
          .lock_timeout = Seconds(2),
          .shared_tier = world().scenario.shared_tier ? "/simulated/tier" : ""};
}

struct Leader {
  leader::Config config{.state_directory = "/simulated/leader",
                        .budgets = "/budgets.toml",
                        .host_timeout = kTimeout,
                        .lease = Seconds(world().scenario.lease)};
  EventLoop loop;
  leader::Leadership leadership{loop, config};
};

}  // namespace

/// The agent's core, with clients that need no socket.
class Daemons::Agent {
 public:
  Agent(std::unique_ptr<agent::Host> host, proto::HostRecord record)
      : host_(std::move(host)), core_(loop_, *host_, std::move(record), {}) {}

  void run(std::vector<proto::JobRecord> records) {
    for (const proto::JobRecord& record : records) {
      if (record.step() != proto::STEP_NONE) reach("a new agent took up a step");
    }
    core_.jobs.carry_on(std::move(records));
    core_.leader.start();
  }

  void serve(const proto::Request& request, uid_t user, const OnResponse& on_response) {
    proto::User caller;
    caller.set_uid(user);
    caller.set_gid(user);
    caller.set_is_operator(user == 0);
    const uint64_t client = ++last_client_;
    const auto answer = [this, client, on_response](const proto::Response& response) {
      on_response(response);
      loop_.post([this, client] { clients_.erase(client); });
    };
    clients_[client] = core_.serve(request, caller, answer);
  }

 private:
  std::unique_ptr<agent::Host> host_;
  EventLoop loop_;
  agent::Core core_;
  std::map<uint64_t, Subscription> clients_;
  uint64_t last_client_ = 0;
};

Daemons::Daemons() {
  world().leader.disk.put("/budgets.toml", {.data = std::string(kBudgets)});
  world().leader.disk.sync();
}

Daemons::~Daemons() { world().timeline.kill_all(); }

void Daemons::power_on(Machine& machine) {
  if (machine.is_on || machine.kept_off > 0) return;
  machine.power_on();
  start(machine);
}

void Daemons::start(Machine& machine) {
  if (!machine.is_on || machine.daemon != nullptr) return;
  Actor& actor = *(machine.daemon = &world().timeline.start(machine.name, machine));
  const auto memory = std::make_shared<std::shared_ptr<void>>();
  actor.on_end = [this, &machine, memory] {
    memory->reset();
    machine.daemon = nullptr;
    world().timeline.after(std::exchange(machine.restart_delay, kRestartDelay), nullptr,
                           [this, &machine] { start(machine); });
  };
  machine.restart_delay = kRestartDelay;
  world().timeline.after(0.01, &actor, [this, &actor, &machine, memory] {
    trace("it starts");
    const auto started = machine.index == kLeader ? start_leader() : start_agent(machine);
    if (started) return void(*memory = *started);
    trace("it cannot start: {}", started.error().message);
    world().timeline.kill(actor);
  });
}

Result<std::shared_ptr<void>> Daemons::start_leader() {
  const auto leader = std::make_shared<Leader>();
  TRY(leader->leadership.start());
  return std::shared_ptr<void>(leader);
}

Result<std::shared_ptr<void>> Daemons::start_agent(Machine& host) {
  auto own = std::make_unique<agent::Host>(config_of(host));
  proto::HostRecord record = TRY(agent::LeaderLink::load_record(own->config));
  TRY(own->tiers.open());
  own->info.set_tier(own->tiers.id());
  own->info.set_cpus(64);
  own->info.set_agent_uid(0);
  proto::Abilities& abilities = *own->info.mutable_diagnosis()->mutable_abilities();
  abilities.set_cgroups(true);
  abilities.set_namespaces(true);
  abilities.set_device_filter(true);
  abilities.set_park(true);
  abilities.set_store(true);
  abilities.set_move(true);
  std::vector<proto::JobRecord> jobs = TRY(agent::load_records(*own));
  const auto agent = std::make_shared<Agent>(std::move(own), std::move(record));
  agents_[host.index] = agent;
  agent->run(std::move(jobs));
  return std::shared_ptr<void>(agent);
}

void Daemons::ask(Machine& host, const proto::Request& request, uid_t user, OnResponse on_response) {
  // The client hears whatever is in here once the agent has let go of it, by answering or by dying.
  const std::shared_ptr<proto::Response> answer(
      new proto::Response(agent::failure(proto::Failure::UNAVAILABLE, "there is no agent")),
      [on_response = std::move(on_response)](const proto::Response* response) {
        world().timeline.after(0, nullptr, [on_response, copy = *response] { on_response(copy); });
        delete response;
      });
  if (host.daemon == nullptr) return;
  world().timeline.after(0, host.daemon, [this, &host, request, user, answer] {
    if (const auto agent = agents_[host.index].lock())
      agent->serve(request, user, [answer](const proto::Response& response) { *answer = response; });
  });
}

}  // namespace simulation
}  // namespace gpurota
