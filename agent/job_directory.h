// A job's directory on its host: its durable record, shared by the agent and the job's supervisor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/process.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

/// What the supervisor puts in a job's kit: the directory that holds all that gpurota gives the job itself.
namespace kit {
constexpr std::string_view kInit = "/init";
constexpr std::string_view kShim = "/libgpurota.so";
constexpr std::string_view kControlPage = "/control";
constexpr std::string_view kTerminal = "/terminal";
constexpr std::string_view kTemporary = "/tmp";
}  // namespace kit

class JobDirectory {
 public:
  explicit JobDirectory(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string record() const { return path_ + "/record"; }
  [[nodiscard]] std::string life() const { return path_ + "/life"; }
  /// The init writes the command's exit code here.
  [[nodiscard]] std::string status() const { return path_ + "/status"; }
  /// What a park under way has found so far.
  [[nodiscard]] std::string parking() const { return path_ + "/parking"; }
  /// A ParkedState that names the processes which the driver is being asked to lock. It need not outlast a
  /// boot.
  [[nodiscard]] std::string locking() const { return path_ + "/locking"; }
  /// The same, once the park has failed. A lock that was given up on may yet take hold.
  [[nodiscard]] std::string unlock_due() const { return path_ + "/unlock-due"; }
  /// A LogPlace: where the log ended when the job first came to this host.
  [[nodiscard]] std::string log_start() const { return path_ + "/log-start"; }
  /// Names the life that has been sent its warning.
  [[nodiscard]] std::string warned() const { return path_ + "/warned"; }
  [[nodiscard]] std::string socket() const { return path_ + "/supervisor.sock"; }
  /// Held by the supervisor, and by any CRIU that it has started.
  [[nodiscard]] std::string lock() const { return path_ + "/supervisor.lock"; }
  [[nodiscard]] std::string criu_work() const { return path_ + "/criu"; }
  [[nodiscard]] std::string images() const { return path_ + "/images"; }
  [[nodiscard]] std::string image(uint64_t number) const { return images() + "/" + std::to_string(number); }

  /// As the job sees it. With namespaces it is in the job's own tmpfs, so it travels with the job's image
  /// and no upgrade of gpurota touches it.
  [[nodiscard]] std::string kit(const proto::Confinement& confinement) const;

  /// The latest life of this boot, whether or not it has ended.
  [[nodiscard]] std::optional<proto::Life> read_life() const;
  /// Its init, unless that is long gone.
  [[nodiscard]] std::optional<Process> find_init() const;

  struct Exit {
    int code = 0;
    double unix_time = 0;
  };
  [[nodiscard]] std::optional<Exit> read_exit() const;

 private:
  std::string path_;
};

}  // namespace gpurota::agent
