#include "agent/job_map.h"

#include <unistd.h>

#include "agent/logic/job_record.h"
#include "agent/trusted_path.h"
#include "base/files.h"
#include "base/log.h"

namespace gpurota::agent {

namespace {

/// For another try, and for a job that goes without a report.
constexpr Seconds kLookAgain{5};

/// Whoever can put a link on the way could have root replace a file named `0` anywhere.
Result<> make_trusted_directory(const std::string& path) {
  if (::geteuid() != 0) return make_directories(path, 0755);
  if (!path_exists(path)) {
    TRY(make_trusted_directory(parent_of(path)));
    TRY(make_directories(path, 0755));
  }
  return check_trusted_path(path.starts_with('/') ? path : TRY(absolute_path(".")) + "/" + path);
}

}  // namespace

JobRecords holders_of(const proto::Gpu& gpu, const JobRecords& jobs) {
  JobRecords holders;
  for (const proto::JobRecord* job : jobs) {
    if (holds(*job, gpu.uuid())) holders.push_back(job);
  }
  return holders;
}

JobMap::JobMap(EventLoop& loop, std::string directory, const proto::HostInfo& host,
               std::function<JobRecords()> jobs)
    : loop_(loop), directory_(std::move(directory)), host_(host), jobs_(std::move(jobs)) {}

void JobMap::update() {
  if (directory_.empty()) return;
  const JobRecords jobs = jobs_();
  bool any_held = false;
  Result<> outcome;
  for (const proto::Gpu& gpu : host_.gpus()) {
    std::string text;
    for (const proto::JobRecord* job : holders_of(gpu, jobs))
      text += fmt::format("{}\n", job->status().job());
    any_held = any_held || !text.empty();
    if (auto written = write(gpu.index(), text); !written) outcome = std::move(written);
  }
  if (!outcome && !failing_)
    log::warn("the job map is out of date until this passes: {}", outcome.error().message);
  failing_ = !outcome;
  timer_ = any_held || failing_ ? loop_.after(kLookAgain, [this] { update(); }) : nullptr;
}

/// A free GPU keeps an empty file: dcgm-exporter fails a scrape if one goes between its listing and its
/// reading.
Result<> JobMap::write(uint32_t index, const std::string& text) {
  if (const auto known = written_.find(index); known != written_.end() && known->second == text) return {};
  written_.erase(index);
  TRY(make_trusted_directory(directory_));
  TRY(replace_file(fmt::format("{}/{}", directory_, index), text, 0644));
  written_[index] = text;
  return {};
}

}  // namespace gpurota::agent
