#include "agent/job_directory.h"

#include <sys/stat.h>

#include "base/text.h"
#include "ckpt/safe_paths.h"
#include "proto/stored.h"

namespace gpurota::agent {

const std::string& boot_id() {
  static const std::string id(trim(read_file("/proc/sys/kernel/random/boot_id").value_or("")));
  return id;
}

std::string JobDirectory::kit(const proto::Confinement& confinement) const {
  return confinement.namespaces() ? std::string(ckpt::kJobTmpfs) + "/.gpurota" : path_ + "/kit";
}

std::optional<proto::Life> JobDirectory::read_life() const {
  auto found = proto::load_message<proto::Life>(life());
  if (!found || found->boot_id() != boot_id()) return std::nullopt;
  return *std::move(found);
}

std::optional<Process> JobDirectory::find_init() const {
  const auto found = read_life();
  if (!found) return std::nullopt;
  auto init = Process::open(found->pid(), found->start_ticks());
  if (!init) return std::nullopt;
  return *std::move(init);
}

std::optional<JobDirectory::Exit> JobDirectory::read_exit() const {
  struct stat written {};
  const std::string text = read_file(status(), 64).value_or("");
  const auto code = parse_number<uint8_t>(trim(text));
  if (!code || !text.ends_with('\n') || ::stat(status().c_str(), &written) != 0) return std::nullopt;
  return Exit{*code, static_cast<double>(written.st_mtim.tv_sec) +
                         static_cast<double>(written.st_mtim.tv_nsec) * 1e-9};
}

}  // namespace gpurota::agent
