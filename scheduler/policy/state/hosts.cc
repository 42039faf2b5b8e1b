#include "scheduler/policy/state/hosts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "scheduler/policy/state/nearness.h"

namespace gpurota::policy {
namespace {

GpuMask gpus_of_type(const HostSpec& host, const std::string& type) {
  GpuMask gpus = 0;
  for (size_t i = 0; i < host.gpus.size(); ++i) {
    if (type.empty() || is_gpu_type(host.gpus[i].type, type)) gpus |= only(static_cast<int>(i));
  }
  return gpus;
}

double worth_on(const Host& host, GpuMask gpus, const Budgets& budgets) {
  if (budgets.charge_rates.empty()) return count(gpus);
  double worth = 0;
  for (; gpus != 0; gpus &= gpus - 1) {
    const auto gpu = static_cast<size_t>(std::countr_zero(gpus));
    worth += gpu < host.spec.gpus.size() ? budgets.charge_rate(host.spec.gpus[gpu].type) : 1;
  }
  return worth;
}

/// The most of `gpus` that `job` has the CPUs and memory to use on an empty `host`.
int room_on(const Host& host, GpuMask gpus, const JobSpec& job) {
  int room = std::min(count(gpus), job.gpus);
  if (job.cpus == 0 && job.memory.count == 0) return room;
  while (room > 0 && !host.needs_of(job, room).fit_in(host.resources())) --room;
  return room;
}

GpuMask matching_gpus(const Host& host, const JobSpec& job) {
  return gpus_of_type(host.spec, job.gpu_type) & host.with_memory(job.gpu_memory);
}

/// Why `hosts`, which people know as `whole`, could never run `job`.
std::optional<std::string> too_large(const JobSpec& job, const std::vector<Host*>& hosts,
                                     const std::string& whole) {
  const bool spans = job.may_span_hosts && !job.is_tenant() && job.required_host.empty();
  int gpus = 0;
  int room = 0;
  Resources most;
  for (const Host* host : hosts) {
    if (!host->known || (!job.required_host.empty() && host->spec.name != job.required_host)) continue;
    const GpuMask matching = matching_gpus(*host, job);
    const int here = room_on(*host, matching, job);
    gpus = spans ? gpus + count(matching) : std::max(gpus, count(matching));
    room = spans ? room + here : std::max(room, here);
    if (room >= job.gpus) return std::nullopt;
    if (count(matching) >= (spans ? 1 : job.gpus)) {
      most = {std::max(most.cpus, host->spec.cpus), std::max(most.memory, host->resources().memory)};
    }
  }
  const std::string kind = job.gpu_type.empty() ? "" : job.gpu_type + " ";
  const std::string where = !job.required_host.empty() ? job.required_host
                            : spans                    ? whole
                                                       : "the largest host";
  if (gpus < job.gpus) {
    const std::string size = job.gpu_memory.count > 0 ? " with " + format_size(job.gpu_memory) : "";
    return fmt::format("it asks for {} {}GPU{}{}, but {} has {}", job.gpus, kind, job.gpus == 1 ? "" : "s",
                       size, where, gpus);
  }
  std::string asked = job.cpus > 0 ? fmt::format("{:g} CPUs", job.cpus) : "";
  if (job.memory.count > 0) asked += (asked.empty() ? "" : " and ") + format_size(job.memory) + " of memory";
  return fmt::format("it asks for {}, but a host with its GPUs has at most {:g} CPUs and {}", asked,
                     most.cpus, format_size(Bytes{static_cast<uint64_t>(most.memory)}));
}

}  // namespace

void SeatList::add(const Seat& seat) {
  seats.push_back(seat);
  gpus |= seat.gpus;
  full |= seat.gpus;
  by_size += seat.job->asks_by_size() ? 1 : 0;
  tenants += seat.job->spec.is_tenant() ? 1 : 0;
  if (tenants > 0) count_shared_gpus();
}

void SeatList::remove(const Job& job) {
  const auto seat = std::find_if(seats.begin(), seats.end(), [&](const Seat& s) { return s.job == &job; });
  gpus &= ~seat->gpus;
  full &= ~seat->gpus;
  by_size -= job.asks_by_size() ? 1 : 0;
  tenants -= job.spec.is_tenant() ? 1 : 0;
  seats.erase(seat);
  if (tenants > 0) count_shared_gpus();
}

void SeatList::count_shared_gpus() {
  gpus = full = 0;
  for (const Seat& seat : seats) gpus |= seat.gpus;
  taken_.assign(std::bit_width(gpus), {});
  for (const Seat& seat : seats) {
    for_each_gpu(seat.gpus, [&](int gpu) {
      taken_[gpu].add(seat.job->spec, 1);
      if (taken_[gpu].weight >= kWholeGpu) full |= only(gpu);
    });
  }
}

bool Host::is_among(const HostSet& hosts) const { return hosts.names.contains(spec.name); }

const std::string& Host::label(const std::string& name) const {
  static const std::string none;
  const auto found = spec.labels.find(name);
  return found != spec.labels.end() ? found->second : none;
}

bool Host::has_label_for(const JobSpec& job) const {
  const std::string& value = label(job.same);
  return job.same_value.empty() ? !value.empty() : value == job.same_value;
}

GpuMask Host::with_memory(Bytes least) const {
  GpuMask gpus = 0;
  for (size_t i = 0; i < spec.gpus.size(); ++i) {
    if (spec.gpus[i].memory >= least) gpus |= only(static_cast<int>(i));
  }
  return gpus;
}

Resources Host::needs_of(const JobSpec& job, int gpus) const {
  const double of_job = static_cast<double>(gpus) / job.gpus;
  const double of_host = gpus * job.fraction() / std::max(static_cast<double>(spec.gpus.size()), 1.0);
  const auto memory = static_cast<double>(job.memory.count);
  return {job.cpus > 0 ? job.cpus * of_job : spec.cpus * of_host,
          memory > 0 ? memory * of_job : resources().memory * of_host};
}

Hosts::Hosts() : types_(1) {}

Host& Hosts::named(const std::string& name) {
  Host*& host = by_name_[name];
  if (host == nullptr) {
    host = &storage_.emplace_back();
    host->index = static_cast<int>(all_.size());
    host->spec.name = name;
    host->of_type.resize(types_.size());
    all_.push_back(host);
  }
  return *host;
}

Host* Hosts::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

void Hosts::update(Host& host, const HostSpec& spec, bool known, const Budgets& budgets) {
  count_capacity(host, -1);
  if (known != host.known || spec.labels != host.spec.labels || spec.gpus.empty() != host.spec.gpus.empty())
    groups_.clear();
  host.spec = spec;
  host.known = known;
  if (host.spec.gpus.size() > kMaxHostGpus) host.spec.gpus.resize(kMaxHostGpus);
  largest_ = std::max(largest_, static_cast<int>(host.spec.gpus.size()));
  host.usable = 0;
  for (size_t i = 0; i < host.spec.gpus.size(); ++i) {
    if (known && spec.open && spec.gpus[i].available) host.usable |= only(static_cast<int>(i));
  }
  for (size_t type = 0; type < types_.size(); ++type)
    host.of_type[type] = gpus_of_type(host.spec, types_[type]);
  host.worth = worth_on(host, host.usable, budgets);
  count_capacity(host, 1);
  host.best_nearness = best_nearness(host.spec);
  const std::string& domain = host.label(kDomain);
  const int next_id = static_cast<int>(domains_.size()) + 1;
  host.domain = domain.empty() ? 0 : domains_.try_emplace(domain, next_id).first->second;
  if (spec.open) host.awaited_until = kLongAgo;
}

void Hosts::count_capacity(const Host& host, int sign) {
  if (host.spare) {
    spares_ += sign;
    return;
  }
  gpus_ += sign * count(host.usable);
  worth_ += sign * host.worth;
}

void Hosts::set_spare(Host& host, bool spare) {
  count_capacity(host, -1);
  host.spare = spare;
  count_capacity(host, 1);
}

const HostGroups& Hosts::by_label(const std::string& name) const {
  static const HostGroups none;
  if (const auto found = groups_.find(name); found != groups_.end()) return found->second;
  HostGroups groups;
  for (Host* host : all_) {
    if (host->known && !host->spec.gpus.empty()) groups[host->label(name)].push_back(host);
  }
  // Names that no host has are not kept, since anyone can ask for them.
  if (name != kDomain && groups.size() == groups.count("")) return none;
  return groups_[name] = std::move(groups);
}

int Hosts::same_id(const JobSpec& job) {
  if (job.same.empty()) return 0;
  return sames_.try_emplace({job.same, job.same_value}, static_cast<int>(sames_.size()) + 1).first->second;
}

void Hosts::set_rates(const Budgets& budgets) {
  worth_ = 0;
  for (Host* host : all_) {
    host->worth = worth_on(*host, host->usable, budgets);
    if (!host->spare) worth_ += host->worth;
  }
}

int Hosts::type_id(const std::string& gpu_type) {
  const auto found = std::find(types_.begin(), types_.end(), gpu_type);
  const auto id = static_cast<int>(found - types_.begin());
  if (found == types_.end()) {
    types_.push_back(gpu_type);
    for (Host* host : all_) host->of_type.push_back(gpus_of_type(host->spec, gpu_type));
  }
  return id;
}

std::vector<int> Hosts::layout(const Job& job, std::span<Host* const> among, bool with_spares) {
  if (!job.spec.may_span_hosts || job.bound_to != nullptr || job.spec.gpus == 1) return {job.spec.gpus};
  std::array<int, kMaxHostGpus + 1> hosts_with_room{};
  for (const Host* host : among) {
    if (host->spare && !with_spares) continue;
    const GpuMask gpus = host->suiting(job);
    if (host->known && room_on(*host, gpus, job.spec) == job.spec.gpus) return {job.spec.gpus};
    ++hosts_with_room[room_on(*host, gpus & host->usable, job.spec)];
  }
  std::vector<int> sizes;
  int left = job.spec.gpus;
  for (int room = kMaxHostGpus; room > 0; --room) {
    for (int host = 0; host < hosts_with_room[room] && left > 0; ++host) {
      sizes.push_back(std::min(room, left));
      left -= sizes.back();
    }
  }
  if (left > 0) sizes.clear();
  return sizes;
}

std::optional<std::string> Hosts::impossible(const JobSpec& job) const {
  if (!job.required_host.empty()) {
    const Host* host = find(job.required_host);
    if (host == nullptr || !host->known) return fmt::format("there is no host named {}", job.required_host);
  }
  if (job.same.empty()) return too_large(job, all_, "the cluster");
  const std::vector<Host*>* largest = nullptr;
  int most = -1;
  for (const auto& [value, hosts] : by_label(job.same)) {
    if (!hosts.front()->has_label_for(job)) continue;
    if (!too_large(job, hosts, "")) return std::nullopt;
    int gpus = 0;
    for (const Host* host : hosts) {
      if (job.required_host.empty() || host->spec.name == job.required_host)
        gpus += count(matching_gpus(*host, job));
    }
    if (gpus > most) largest = &hosts;
    most = std::max(most, gpus);
  }
  if (!job.required_host.empty() && !find(job.required_host)->has_label_for(job))
    return fmt::format("{} lacks the label {} that it asks for", job.required_host, job.same);
  if (largest == nullptr) {
    return fmt::format("no host has the label {}{}{}", job.same, job.same_value.empty() ? "" : "=",
                       job.same_value);
  }
  return too_large(job, *largest,
                   fmt::format("the largest {}, {},", job.same, largest->front()->label(job.same)));
}

GpuMask mask_of(const std::vector<int>& gpus) {
  GpuMask mask = 0;
  for (const int gpu : gpus) {
    if (gpu >= 0 && gpu < kMaxHostGpus) mask |= only(gpu);
  }
  return mask;
}

Placement placement_of(const Seats& seats) {
  Placement placement;
  for (const Seat& seat : seats) {
    HostGpus& part = placement.emplace_back(HostGpus{seat.host->spec.name, {}});
    for_each_gpu(seat.gpus, [&](int gpu) { part.gpus.push_back(gpu); });
  }
  return placement;
}

double worth_of(const Seats& seats, const Budgets& budgets) {
  double worth = 0;
  for (const Seat& seat : seats)
    worth += worth_on(*seat.host, seat.gpus, budgets) * seat.job->spec.fraction();
  return worth;
}

}  // namespace gpurota::policy
