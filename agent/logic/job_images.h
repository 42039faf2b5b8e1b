// The images that a job's record names: which there are, where their copies lie, and which to give up.
// Like the rest of the job logic, these only change the record.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

/// The image that the job would go on from, or null.
const proto::KeptImage* newest_image(const proto::JobRecord& job);
proto::KeptImage* find_image(proto::JobRecord& job, uint64_t number);
bool is_shared(const proto::ImageInfo& image);
bool keeps_locally(const proto::JobRecord& job, uint64_t number);

/// Lists the one image that a record of the first release names.
void list_released_image(proto::JobRecord& job);
/// Begins the record of a visit with the shared images that its assignment names, if there are any.
void arrive(proto::JobRecord& job);

/// Makes `info`, of the job's present parked state, the newest image. Of the others, only those that are
/// still worth falling back on are kept.
void add_image(proto::JobRecord& job, proto::ImageInfo info);
void note_shared(proto::JobRecord& job, uint64_t number, const std::string& tier, const std::string& digest);
void drop_images(proto::JobRecord& job);
/// The next one takes its place, if there is one.
void drop_newest_image(proto::JobRecord& job);

enum class Tier { kLocal, kShared };

/// Forgets one copy of an image, and the image itself if that was its only one.
void lose_copy(proto::JobRecord& job, uint64_t number, Tier tier);

/// For a copy that a check has found damaged. What a stored job has to go on from is given up only by a
/// restore that fails, unless `other_is_good`. A job that is still parked will be dumped again.
void lose_damaged_copy(proto::JobRecord& job, uint64_t number, Tier tier, bool other_is_good);

/// Gives up the image that the job's assignment names as dropped, if the job is waiting in it and has
/// another.
void drop_unwanted_image(proto::JobRecord& job);

/// Whether a copy failed for another cause than a share that is full, hung or not mounted.
bool is_io_error(const Error& error);
/// Records why a copy of image `number` to the shared tier failed. EBADMSG says that the local one is
/// damaged.
void note_failed_copy(proto::JobRecord& job, uint64_t number, const Error& error);
/// The copies of the job's newest image fail in a way that waiting is unlikely to mend.
bool is_copy_stuck(const proto::JobRecord& job);

/// Gives up local copies that the job can do without: those of its fallbacks, if its newest state is in more
/// than one place, and that of a shared image that it is only waiting with. False if there were none.
bool spare_local_images(proto::JobRecord& job);

/// Tells the owner of something that has happened to the job's images. Only the latest few are kept.
void add_notice(proto::JobRecord& job, const std::string& notice);

/// Brings the images and notes in the job's status up to date.
void publish_images(proto::JobRecord& job);

}  // namespace gpurota::agent
