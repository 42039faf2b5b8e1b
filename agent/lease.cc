#include "agent/lease.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>

#include "agent/boot.h"
#include "agent/sandbox/cgroup.h"
#include "agent/sandbox/process_tree.h"
#include "base/files.h"
#include "base/text.h"
#include "base/threads.h"
#include "proto/stored.h"

namespace gpurota::agent {

namespace {

// The file is one line of fixed length: this heading with the version, the boot's id, and the end.
constexpr std::string_view kHeading = "gpurota-lease-1";
constexpr Seconds kLookEvery{0.1};

/// A job's directory is jobs/ID. The trial job's is not, and it needs no lease.
std::string state_directory_of(const JobDirectory& directory) {
  const std::string above = parent_of(directory.path());
  return above.ends_with("/jobs") ? parent_of(above) : directory.path();
}

struct Target {
  std::unique_ptr<ckpt::JobProcesses> processes;
  bool frozen = false;
};

Result<Target> find_processes(const JobDirectory& directory) {
  const auto record = TRY(proto::load_message<proto::JobRecord>(directory.record()));
  // It cannot be started anywhere else.
  if (record.assignment().spec().has_adoption()) return fail("it is adopted");
  if (const std::string& cgroup = record.confinement().cgroup(); !cgroup.empty())
    return Target{std::make_unique<Cgroup>(cgroup), trim(TRY(read_file(cgroup + "/cgroup.freeze"))) == "1"};
  const proto::Life life = directory.read_life().value_or(proto::Life());
  auto tree = std::make_unique<ProcessTree>(life.pid(), life.start_ticks());
  const std::vector<pid_t> pids = tree->pids();
  const bool stopped = std::all_of(pids.begin(), pids.end(), [](pid_t pid) {
    return std::string_view("TZ?").find(read_process_stat(pid).value_or({}).state) != std::string_view::npos;
  });
  return Target{std::move(tree), stopped};
}

Result<> mark(const std::string& path) {
  TRY(open_file(path, O_WRONLY | O_CREAT));
  return {};
}

}  // namespace

Seconds HostLease::left() const {
  Result<std::string> text = read_file(path_);
  if (!text) return text.error().os_code == ENOENT ? kEndless : Seconds(0);
  // It is written in place, so one reading could be torn.
  for (std::string before; text && *text != before; text = read_file(path_)) before = *text;
  const std::string line = text.value_or("");
  const auto words = split(line, " \n");
  if (words.size() != 3 || words[0] != kHeading || words[1] != boot_id()) return {};
  const double end = parse_number<double>(words[2]).value_or(0);
  return Seconds(std::isfinite(end) ? end : 0) - time_since_boot();
}

// Only its existence has to survive a crash, and a write in place works on a full disk.
Result<> HostLease::extend(Seconds end) const {
  const std::string line = fmt::format("{} {} {:020.3f}\n", kHeading, boot_id(), end.count());
  const auto file = open_file(path_, O_WRONLY);
  return file ? write_all(file->get(), line) : replace_file(path_, line);
}

Result<> HostLease::remove() const { return remove_tree(path_); }

JobLease::JobLease(JobDirectory directory)
    : directory_(std::move(directory)), host_(state_directory_of(directory_)) {}

Seconds JobLease::left() const {
  // In this order, since the agent revokes before it extends.
  const Seconds left = host_.left();
  return path_exists(revoked()) ? Seconds(0) : left;
}

Result<> JobLease::revoke() const { return mark(revoked()); }

Result<> JobLease::await() const {
  for (; left() <= Seconds(0); sleep_for(kLookEvery)) {
    if (path_exists(revoked()) || !path_exists(directory_.path())) return fail("it has gone on elsewhere");
  }
  return {};
}

void JobLease::uphold() const {
  const Seconds time = left();
  const bool lapsed = time <= Seconds(0);
  // A full disk may have no room for the mark when it is needed, so one is kept ready under another name.
  const std::string spare = halted() + ".spare";
  if (!lapsed && time != HostLease::kEndless && !path_exists(spare)) (void)mark(spare);
  if (!lapsed && !path_exists(halted())) return;
  const auto job = find_processes(directory_);
  if (!job) return;
  if (!lapsed) {
    if (job->processes->thaw() && !rename_path(halted(), spare)) (void)remove_tree(halted());
  } else if (!job->frozen) {
    // With no mark it would stay frozen, which is better than running twice.
    if (!mark(halted())) (void)rename_path(spare, halted());
    (void)job->processes->freeze();
  }
}

class JobLease::Guarded final : public ckpt::JobProcesses {
 public:
  Guarded(JobLease lease, std::unique_ptr<ckpt::JobProcesses> job)
      : lease_(std::move(lease)), job_(std::move(job)) {}

  [[nodiscard]] std::vector<pid_t> pids() const override { return job_->pids(); }

  [[nodiscard]] Result<> freeze() const override {
    TRY(job_->freeze());
    return remove_tree(lease_.halted());
  }

  [[nodiscard]] Result<> thaw() const override {
    TRY(lease_.await());
    return job_->thaw();
  }

 private:
  JobLease lease_;
  std::unique_ptr<ckpt::JobProcesses> job_;
};

std::unique_ptr<ckpt::JobProcesses> JobLease::guard(std::unique_ptr<ckpt::JobProcesses> job) const {
  return std::make_unique<Guarded>(*this, std::move(job));
}

}  // namespace gpurota::agent
