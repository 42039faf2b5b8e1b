#include "tests/simulation/world/machine.h"

#include <algorithm>

#include "base/ranges.h"
#include "tests/simulation/world/world.h"

namespace gpurota::simulation {
namespace {

constexpr double kEpoch = 1.8e9;

}  // namespace

Machine::Machine(int host, int gpu_count)
    : index(host), name(host == kLeader ? "leader" : fmt::format("host{}", host)), disk(host) {
  for (int gpu = 0; gpu < gpu_count; ++gpu) gpus.push_back(fmt::format("GPU-{}-{}", host, gpu));
}

double Machine::steady_clock() const { return now() - booted_at; }

double Machine::wall_clock() const { return kEpoch + now() + wall_offset; }

JobCopy* Machine::copy_with(pid_t pid) {
  for (JobCopy& copy : copies) {
    const pid_t place = pid - copy.init();
    if (place < 0 || place > std::ssize(copy.workers)) continue;
    return copy.is_alive() && (place == 0 || copy.workers[place - 1].alive) ? &copy : nullptr;
  }
  return nullptr;
}

void Machine::settle(const std::string& cgroup) {
  for (JobCopy& copy : copies) {
    if (copy.is_alive() && copy.cgroup() == cgroup) copy.settle();
  }
}

void Machine::power_on() {
  is_on = true;
  boot_id = fmt::format("{}-boot{}", name, ++boots);
  // The first boot was long ago, so that its times lie far ahead of the next one's.
  booted_at = now() - (boots == 1 ? 1e6 : 20);
  trace("{} is on", name);
}

void Machine::cut_power() {
  if (!std::exchange(is_on, false)) return;
  trace("{} is off", name);
  note_cause({History::Cause::Kind::kPowerCut, {}, index, {now(), now()}});
  world().network.break_links(*this);
  if (daemon != nullptr) world().timeline.kill(*daemon);
  for (Actor* supervisor : std::exchange(supervisor_actors, {})) world().timeline.kill(*supervisor);
  for (JobCopy& copy : copies) copy.vanish();
  cgroups.clear();
  disk.cut_power();
}

std::optional<Incident> Machine::spring(std::initializer_list<Incident::Kind> kinds, int variant) {
  const auto found = std::find_if(in_wait.begin(), in_wait.end(), [&](const Incident& incident) {
    return incident.variant == variant && contains(kinds, incident.kind);
  });
  if (found == in_wait.end()) return std::nullopt;
  const Incident incident = *found;
  in_wait.erase(found);
  reach(name_of(incident.kind));
  return incident;
}

void Machine::act() {
  using Kind = Incident::Kind;
  Actor& actor = *world().timeline.current();
  const Kind kill = &actor == daemon ? Kind::kKillDaemon : Kind::kKillSupervisor;
  for (Incident& incident : in_wait) {
    if ((incident.kind != kill && incident.kind != Kind::kPowerCut) || --incident.variant > 0) continue;
    reach(incident.kind == kill ? "a process died in the middle of its work"
                                : "the power failed in the middle of work");
    world().strike(*spring({incident.kind}, incident.variant), &actor);
    break;
  }
  world().timeline.stop_if_killed();
}

}  // namespace gpurota::simulation
