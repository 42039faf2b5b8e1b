// The steps that make or need an image.

#include "agent/logic/job_record.h"
#include "agent/steps/step_runner.h"
#include "agent/steps/supervisor_client.h"
#include "agent/storage/local_images.h"
#include "base/files.h"
#include "ckpt/criu.h"
#include "ckpt/files/rewind.h"
#include "ckpt/image/image.h"
#include "ckpt/image_estimate.h"
#include "ckpt/spawning.h"

namespace gpurota::agent {

using ckpt::Attempt;

Attempt StepRunner::dump() {
  // While an earlier agent's dump is under way, the job holds CRIU's own files and cannot be judged.
  if (directory_.read_life().value_or(proto::Life()).dumping() != job_.dumps()) {
    TRY(ckpt::freeze_between_spawns(*site_.processes()));
    // Such an image would replace a good one.
    if (!all_alive(job_.parked()))
      return Setback(Kind::kLasting, "one of its CUDA processes has died since it last ran");
    outcome_.obstacles = site_.obstacles(true);
    if (!outcome_.obstacles->empty()) return Setback(Kind::kLasting, outcome_.obstacles->front().cause());
    prune_images();
    TRY(check_quota(ckpt::image_estimate(site_.processes()->pids())));
    retire_outdated_supervisor(directory_);
  }
  Attempt setback = ask(TRY(request()));
  if (!setback) describe_image();
  if (setback && setback->kind != Kind::kLost)
    note_full_disk(ckpt::image_estimate(site_.processes()->pids()));
  return setback;
}

Result<> StepRunner::check_quota(Bytes more) {
  const auto overdraft = exceeded_quota(host_, job_.assignment().spec().owner().uid(), more);
  if (!overdraft) return {};
  outcome_.shortage = overdraft->whose;
  return Error{overdraft->message};
}

void StepRunner::note_full_disk(Bytes wanted) {
  if (free_space(directory_.images()) < wanted) outcome_.shortage = Shortage::kHosts;
}

Attempt StepRunner::fetch() {
  const proto::ImageInfo& image = job_.images(0).info();
  prune_images();
  TRY(check_quota({image.bytes()}));
  const auto parked = host_.tiers.fetch(job_.status().job(), image, directory_.image(image.number()));
  if (!parked && ckpt::image::is_damage(parked.error())) return Setback::damaged(parked.error().message);
  if (!parked) note_full_disk({image.bytes()});
  outcome_.parked = TRY(parked);
  return {};
}

void StepRunner::describe_image() {
  const auto sizes = ckpt::image::sizes(directory_.image(job_.dumps())).value_or({});
  outcome_.image.set_bytes(sizes.job.count);
  outcome_.image.set_written_bytes(sizes.written.count);
  *outcome_.image.mutable_needs() = needs();
  if (const auto manifest = ckpt::read_manifest(directory_.image(job_.dumps())))
    outcome_.image_notes = ckpt::checkpoint_notes(*manifest, job_.assignment().spec().rewind_files());
}

proto::ImageNeeds StepRunner::needs() const {
  // An arriving job's former GPUs are not this host's, and its needs have not changed.
  if (job_.arriving() && !job_.images().empty()) return job_.images(0).info().needs();
  return needs_of(job_.parked(), host_.info);
}

Attempt StepRunner::restore() {
  // The doctor's trial job was never parked, and a host that is short of memory must still pass that check.
  const auto memory =
      host_.memory.reserve(job_.has_parked() ? ckpt::image_size(directory_.image(job_.image())) : Bytes());
  if (!memory) return Setback(Kind::kShortOfMemory, memory.error().message);
  TRY(site_.prepare());
  if (!job_.parked().processes().empty()) {
    const ckpt::ParkTools tools = TRY(park_tools());
    TRY(ckpt::check_room(tools, *site_.processes(), job_.parked(), pairs(pair_form())));
  }
  TRY(site_.allow_gpus(granted()));
  TRY(site_.limit(ckpt::total_used(job_.parked())));
  return ask(TRY(request()));
}

void StepRunner::prune_images() const {
  for (const std::string& path : unkept_images(directory_, job_)) (void)remove_tree(path);
}

}  // namespace gpurota::agent
