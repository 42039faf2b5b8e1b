#include "scheduler/leader/views/occupancy.h"

#include <algorithm>

#include "scheduler/json/hosts.h"
#include "scheduler/leader/hosts/drains.h"

namespace gpurota::leader {
namespace {

Use use_of(const State& state, const Host& host, const Occupancy& seat) {
  const auto charged = [](const Job* job) { return is_charging(job->holding()); };
  if (std::ranges::any_of(seat.holders, charged)) return Use::kAllocated;
  if (!seat.holders.empty()) return Use::kUnallocated;
  const auto is_here = [&](const proto::Outsider& outsider) { return outsider.gpu() == seat.gpu->uuid(); };
  const auto& outsiders = host.status.outsiders();
  if (host.connection != 0 && std::any_of(outsiders.begin(), outsiders.end(), is_here)) return Use::kOutsider;
  if (seat.state != "ready" || host.info.observing()) return Use::kClosed;
  return state.spares.hosts.contains(host.info.name()) ? Use::kSpare : Use::kFree;
}

}  // namespace

std::vector<Occupancy> occupancy_of(const State& state, const Host& host) {
  proto::HostView view;
  view.set_state(host_state(state, host));
  for (const proto::ClosureEntry& closure : host.closures.closures())
    *view.add_closures() = closure_view(state, host, closure);
  std::map<std::string_view, std::vector<const Job*>> holders;
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    if (!job.has_holding()) continue;
    for (const std::string& uuid : gpus_on(job, host)) holders[uuid].push_back(&job);
  }
  std::vector<Occupancy> seats;
  for (const proto::Gpu& gpu : host.info.gpus()) {
    Occupancy seat{.gpu = &gpu, .state = gpu_state(view, gpu), .holders = std::move(holders[gpu.uuid()])};
    seat.use = use_of(state, host, seat);
    seats.push_back(std::move(seat));
  }
  return seats;
}

}  // namespace gpurota::leader
