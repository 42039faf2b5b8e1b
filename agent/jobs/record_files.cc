#include "agent/jobs/record_files.h"

#include "agent/boot.h"
#include "agent/logic/job_images.h"
#include "agent/logic/job_record.h"
#include "agent/steps/steps.h"
#include "base/text.h"
#include "ckpt/image/image.h"
#include "proto/stored.h"

namespace gpurota::agent {

namespace {

std::string jobs_directory(const Host& host) { return host.config.state_directory + "/jobs"; }

/// The first release noted neither its size nor its needs. With no needs, any host would seem to fit it.
void describe_released_image(const Host& host, const JobDirectory& directory, proto::KeptImage& image) {
  proto::ImageInfo& info = *image.mutable_info();
  if (info.has_needs() || !info.local()) return;
  const auto sizes = ckpt::image::sizes(directory.image(info.number())).value_or({});
  info.set_bytes(sizes.job.count);
  info.set_written_bytes(sizes.written.count);
  *info.mutable_needs() = needs_of(image.parked(), host.info);
}

}  // namespace

JobDirectory directory_of(const Host& host, uint64_t job) {
  return JobDirectory(fmt::format("{}/{}", jobs_directory(host), job));
}

Result<std::vector<proto::JobRecord>> load_records(const Host& host) {
  // Others may pass through, since a job without namespaces has its kit there.
  TRY(make_directories(jobs_directory(host), 0711));
  std::vector<proto::JobRecord> records;
  for (const std::string& name : TRY(list_directory(jobs_directory(host)))) {
    const auto id = parse_number<uint64_t>(name);
    if (!id) continue;
    const JobDirectory directory = directory_of(host, *id);
    auto record = proto::load_message<proto::JobRecord>(directory.record());
    if (!record && record.error().os_code == ENOENT) {
      (void)delete_job(directory);
      continue;
    }
    if (!record) return record.error();
    list_released_image(*record);
    for (proto::KeptImage& image : *record->mutable_images()) describe_released_image(host, directory, image);
    if (record->boot_id() != boot_id()) {
      recover_from_reboot(*record, read_remains(directory), {.host = host.config.name});
      TRY(save_record(host, *record, read_clocks()));
    }
    records.push_back(*std::move(record));
  }
  return records;
}

Result<> save_record(const Host& host, proto::JobRecord& job, const Now& now) {
  const JobDirectory directory = directory_of(host, job.status().job());
  if (!path_exists(directory.images())) {
    TRY(make_directories(directory.path(), 0711));
    TRY(make_directories(directory.images(), 0700));
    TRY(sync_path(jobs_directory(host)));
  }
  job.set_boot_id(boot_id());
  *job.mutable_saved() = moment_of(now);
  return proto::save_message(directory.record(), job);
}

Result<> delete_job(const JobDirectory& directory) {
  TRY(remove_tree(directory.record()));
  return remove_tree(directory.path());
}

}  // namespace gpurota::agent
