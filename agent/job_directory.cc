#include "agent/job_directory.h"

#include "agent/boot.h"
#include "base/text.h"
#include "ckpt/files/safe_paths.h"
#include "proto/stored.h"

namespace gpurota::agent {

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
  const std::string text = read_file(status(), 64).value_or("");
  const auto code = parse_number<uint8_t>(trim(text));
  if (!code || !text.ends_with('\n')) return std::nullopt;
  const auto written = modified_at(status());
  if (!written) return std::nullopt;
  return Exit{*code, *written};
}

}  // namespace gpurota::agent
