#include "agent/steps/job_environment.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "agent/job_directory.h"
#include "agent/logic/job_record.h"
#include "base/fd.h"
#include "base/text.h"
#include "proto/control_page.h"

namespace gpurota::agent {

namespace {

/// A job submitted from inside another job inherits that job's shim, which is of no use to it.
void put_first(std::vector<std::string>& environment, std::string_view name, const std::string& entry) {
  const std::string old = get_variable(environment, name).value_or("");
  std::vector<std::string_view> entries{entry};
  for (const std::string_view other : split(old, ":")) {
    if (other != entry && !other.ends_with(kit::kShim)) entries.push_back(other);
  }
  set_variable(environment, name, join(entries, ":"));
}

/// Behind the device filter a job's GPUs are the only ones, so their numbers survive a move.
std::string visible_devices(const proto::JobRecord& job) {
  if (!job.confinement().device_filter()) return join(job.gpus(), ",");
  std::vector<std::string> numbers;
  numbers.reserve(job.gpus_size());
  for (int i = 0; i < job.gpus_size(); ++i) numbers.push_back(std::to_string(i));
  return join(numbers, ",");
}

bool is_free(uint16_t port) {
  const Fd probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  return ::bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

/// A job binds its port later, and perhaps again on another host, so it is the job's id that keeps two jobs
/// apart. The range ends below the ports that Linux gives to outgoing connections.
uint16_t rendezvous_port(uint64_t job) {
  constexpr uint64_t kFirst = 10000;
  constexpr uint64_t kCount = 10000;
  constexpr uint64_t kStride = 3331;
  constexpr uint64_t kTries = 16;
  uint16_t port = 0;
  for (uint64_t i = 0; i < kTries; ++i) {
    port = static_cast<uint16_t>(kFirst + (job + i * kStride) % kCount);
    if (is_free(port)) break;
  }
  return port;
}

/// The PET_ names are torchrun's defaults for its options, and the MASTER_ ones are what PyTorch itself
/// reads.
void add_rendezvous(std::vector<std::string>& environment, const proto::JobRecord& job) {
  const proto::Rank& rank = job.assignment().rank();
  const bool gang = is_gang(job);
  // On one host the submitter's own choice stands, unless it is only inherited from another job.
  const bool overrides = gang || get_variable(environment, "GPUROTA_JOB_ID");
  const auto offer = [&](std::string_view own, std::initializer_list<std::string_view> others,
                         const std::string& value) {
    set_variable(environment, own, value);
    for (const std::string_view name : others) {
      if (overrides || !get_variable(environment, name)) set_variable(environment, name, value);
    }
  };
  offer("GPUROTA_RANK", {"PET_NODE_RANK"}, std::to_string(rank.rank()));
  offer("GPUROTA_HOSTS", {"PET_NNODES"}, std::to_string(gang ? rank.hosts() : 1));
  offer("GPUROTA_MASTER_ADDR", {"PET_MASTER_ADDR", "MASTER_ADDR"}, gang ? rank.address() : "127.0.0.1");
  offer("GPUROTA_MASTER_PORT", {"PET_MASTER_PORT", "MASTER_PORT"},
        std::to_string(gang ? rank.port() : rendezvous_port(job.status().job())));
}

}  // namespace

std::vector<std::string> job_environment(const proto::JobRecord& job, const Config& config,
                                         const std::string& kit_path) {
  const auto& submitted = job.assignment().spec().environment();
  std::vector<std::string> environment(submitted.begin(), submitted.end());
  add_rendezvous(environment, job);
  set_variable(environment, "GPUROTA_DEVICE_DIR", config.device_directory);
  for (const std::string_view entry : config.job_environment) {
    const size_t equals = entry.find('=');
    set_variable(environment, entry.substr(0, equals), entry.substr(equals + 1));
  }
  if (!config.job_library_path.empty()) put_first(environment, "LD_LIBRARY_PATH", config.job_library_path);
  put_first(environment, "LD_PRELOAD", kit_path + std::string(kit::kShim));
  set_variable(environment, control::kPathVariable, kit_path + std::string(kit::kControlPage));
  // A job that is submitted from a shell job inherits this too.
  std::erase_if(environment, [](const std::string& entry) {
    return entry.starts_with(std::string(control::kInteractiveVariable) + "=");
  });
  if (job.assignment().spec().job_class() == proto::CLASS_INTERACTIVE)
    set_variable(environment, control::kInteractiveVariable, "1");
  set_variable(environment, "TMPDIR", kit_path + std::string(kit::kTemporary));
  set_variable(environment, "CUDA_VISIBLE_DEVICES", visible_devices(job));
  set_variable(environment, "GPUROTA_JOB_ID", std::to_string(job.status().job()));
  set_variable(environment, "GPUROTA_RESTART_COUNT", std::to_string(job.status().starts()));
  return environment;
}

}  // namespace gpurota::agent
