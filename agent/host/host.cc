#include "agent/host/host.h"

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>

#include "agent/health/book.h"
#include "agent/host/topology.h"
#include "base/files.h"
#include "base/install.h"
#include "base/ranges.h"
#include "base/text.h"
#include "ckpt/cpu.h"

namespace gpurota::agent {

namespace {

/// FNV-1a. The name of the cgroup must stay the same in every release.
uint32_t stable_hash(std::string_view text) {
  uint32_t hash = 2166136261U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 16777619U;
  return hash;
}

Result<std::vector<HostGpu>> find_gpus(const Nvml& nvml, const Config& config) {
  std::vector<HostGpu> gpus;
  for (const Nvml::Gpu& found : TRY(nvml.gpus())) {
    HostGpu& gpu = gpus.emplace_back();
    gpu.info.set_uuid(found.uuid);
    gpu.info.set_index(found.index);
    gpu.info.set_model(found.name);
    gpu.info.set_type(gpu_type_of(found.name));
    gpu.info.set_memory_bytes(found.total.count);
    struct stat node {};
    const std::string path = fmt::format("{}/nvidia{}", config.device_directory, found.minor_number);
    if (::stat(path.c_str(), &node) == 0 && S_ISCHR(node.st_mode)) gpu.device = node.st_rdev;
  }
  return gpus;
}

Result<> choose_gpus(Host& host) {
  if (!host.nvml) return host.nvml.error();
  host.gpus = TRY(find_gpus(*host.nvml, host.config));
  const std::vector<std::string>& wanted = host.config.gpus;
  const std::vector<std::string> present = host.all_uuids();
  for (const std::string& uuid : wanted) {
    if (!contains(present, uuid) && !health::was_known(host.config, uuid))
      return fail("this host has no GPU {}", uuid);
  }
  for (const HostGpu& gpu : host.gpus) {
    if (!wanted.empty() && !contains(wanted, gpu.info.uuid())) continue;
    if (host.nvml->mig_mode(gpu.info.uuid()).value_or(false)) continue;
    if (static_cast<size_t>(host.info.gpus_size()) == host.config.max_gpus) break;
    *host.info.add_gpus() = gpu.info;
  }
  if (host.info.gpus().empty()) return fail("the driver shows no GPU that is outside MIG mode");
  return {};
}

double usable_cpus() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<double>(::sysconf(_SC_NPROCESSORS_ONLN));
}

std::string driver_version(const Result<Nvml>& nvml) {
  return nvml ? nvml->driver_version().value_or("") : "";
}

}  // namespace

std::string gpu_type_of(std::string_view model) {
  const std::string lower = lower_case(model);
  const auto words = split(lower, " -");
  const auto numbered = std::find_if(words.begin(), words.end(), [](std::string_view word) {
    return word.find_first_of("0123456789") != std::string_view::npos;
  });
  if (numbered == words.end()) return words.empty() ? "gpu" : std::string(words.back());
  // A bare number needs its series: rtx4090.
  const bool bare = parse_number<unsigned>(*numbered) && numbered != words.begin();
  return fmt::format("{}{}", bare ? *(numbered - 1) : "", *numbered);
}

Host::Host(Config settings)
    : config(std::move(settings)),
      nvml(Nvml::load()),
      criu(ckpt::find_criu(config.criu)),
      mover(config.lock_timeout),
      memory(config.min_free_memory),
      moves(config.state_directory + "/moves", driver_version(nvml)),
      seating(config.slice) {
  if (const auto chosen = choose_gpus(*this); !chosen) no_gpus = chosen.error().message;
  describe_topology(*this);
  info.set_name(config.name);
  info.set_cpus(usable_cpus());
  for (const std::string& feature : ckpt::cpu_features(read_file("/proc/cpuinfo").value_or("")))
    info.add_cpu_features(feature);
  info.set_cpu_state_bytes(ckpt::cpu_state_bytes());
  info.set_memory_bytes(ckpt::HostMemory::total().count);
  info.set_driver_version(driver_version(nvml));
  info.set_agent_version(std::string(version()));
  info.set_agent_uid(::geteuid());
  info.set_observing(config.mode == Mode::kObserve);
}

Result<Cgroup> Host::parent_cgroup() const {
  const std::string root = TRY(Cgroup::find_mount());
  if (config.parent_cgroup == "/") return Cgroup(root);
  if (!path_exists(root + config.parent_cgroup)) return fail("there is no cgroup {}", config.parent_cgroup);
  return Cgroup(root + config.parent_cgroup);
}

Result<Cgroup> Host::find_cgroup() const {
  return TRY(parent_cgroup()).child(fmt::format("gpurota-{:08x}", stable_hash(config.state_directory)));
}

std::optional<Cgroup> Host::supervisors() const {
  const auto cgroup = find_cgroup();
  if (!cgroup || !path_exists(cgroup->child("supervisors").path())) return std::nullopt;
  return cgroup->child("supervisors");
}

std::vector<dev_t> Host::devices_of(const std::vector<std::string>& uuids) const {
  std::vector<dev_t> devices;
  for (const HostGpu& gpu : gpus) {
    if (gpu.device && contains(uuids, gpu.info.uuid())) devices.push_back(*gpu.device);
  }
  return devices;
}

Bytes Host::store_below() const {
  return config.store_below > Bytes() ? config.store_below : Bytes{info.memory_bytes() / 10};
}

int Host::driver_major() const {
  const std::string& full = info.driver_version();
  return parse_number<int>(full.substr(0, full.find('.'))).value_or(0);
}

std::vector<std::string> Host::all_uuids() const {
  std::vector<std::string> uuids;
  uuids.reserve(gpus.size());
  for (const HostGpu& gpu : gpus) uuids.push_back(gpu.info.uuid());
  return uuids;
}

proto::Confinement Host::confinement_for(const proto::Abilities& able, const std::string& name) const {
  proto::Confinement confinement;
  if (const auto own = find_cgroup(); own && able.cgroups()) confinement.set_cgroup(own->child(name).path());
  confinement.set_namespaces(able.namespaces());
  confinement.set_device_filter(able.device_filter());
  return confinement;
}

}  // namespace gpurota::agent
