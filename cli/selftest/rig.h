// The selftest's private cluster, and the means to watch it from outside.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/nvidia/nvml.h"
#include "base/process.h"
#include "cli/client.h"

namespace gpurota::cli::selftest {

/// Every wait here ends at an interrupt, at its own limit, or when the selftest's time is up.
class Rig {
 public:
  /// `directory` is new and private. `deadline` is by `monotonic_now`.
  Rig(std::string directory, Seconds deadline) : directory_(std::move(directory)), deadline_(deadline) {}
  Rig(const Rig&) = delete;

  /// Runs `gpurota up` with `options`. The cluster goes down with this process, however that ends.
  Result<> start(const std::vector<std::string>& options);
  Result<> stop();

  [[nodiscard]] const proto::HostInfo& host() const { return host_; }
  [[nodiscard]] const Nvml& nvml() const { return *nvml_; }
  [[nodiscard]] Client& client() { return *client_; }
  [[nodiscard]] const std::string& directory() const { return directory_; }
  /// A file in the agent's state directory.
  [[nodiscard]] std::string agent_file(std::string_view name) const;

  /// Fails at an interrupt, or once the selftest's time is up.
  [[nodiscard]] Result<> may_go_on() const;
  /// For a request that may take `limit` from now. `what` completes "waited 60s for".
  [[nodiscard]] Client::Meanwhile within(Seconds limit, std::string what) const;
  Result<> await(Seconds limit, std::string what, const std::function<Result<bool>()>& condition) const;

  /// What NVML shows in use on a GPU, once whatever ran there last has had time to leave.
  [[nodiscard]] Result<Bytes> idle_memory(const std::string& uuid);

  /// Runs a program on the first GPU with no gpurota, and returns what it printed.
  Result<std::string> run_alone(const std::vector<std::string>& argv, Seconds limit) const;
  /// A protected job on one GPU, with whatever `extra` sets.
  Result<proto::JobView> submit(const std::vector<std::string>& argv, const proto::JobSpec& extra = {});
  /// How many processes the kernel has of the job's command and its descendants.
  [[nodiscard]] size_t processes_of(uint64_t job) const;

 private:
  [[nodiscard]] std::string cluster_directory() const { return directory_ + "/cluster"; }
  Result<> load_clusters_driver();

  std::string directory_;
  Seconds deadline_;
  std::optional<Process> up_;
  std::optional<Client> client_;
  std::optional<Nvml> nvml_;
  proto::HostInfo host_;
  std::map<std::string, Bytes> idle_;
  /// What a program outside the cluster needs, to find the same GPUs.
  std::vector<std::string> environment_;
};

}  // namespace gpurota::cli::selftest
