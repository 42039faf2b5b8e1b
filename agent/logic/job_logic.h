// What the agent decides about one job. These functions only change the record: they read no clock and
// touch nothing. Whoever calls them makes the record durable, and then does `record.step()`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "ckpt/setback.h"
#include "proto/host.pb.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

struct Now {
  double unix_time = 0;
  Seconds monotonic{};
};

/// What is true around a job at this moment.
struct Facts {
  std::string host;
  proto::Abilities abilities;
  /// What a job launched now would get.
  proto::Confinement confinement;
  /// Some job has moved between GPUs on this driver.
  bool moves_proven = false;
  /// Its init has ended.
  bool processes_gone = false;
  /// Why the GPUs in its assignment cannot be given to it, if they cannot.
  std::string cannot_grant;
  /// Another job needs the host memory that this one holds while it is parked.
  bool memory_wanted = false;
  /// Another job is being stored, or could be, so a park that lacks host memory is worth waiting with.
  bool memory_coming = false;
  /// Why its newest image does not fit this host, if it does not.
  std::string misfit;
  /// The id of the host's shared tier; empty if it has none.
  std::string tier;
  /// The host is about to shut down, so every job must leave, whatever its window.
  bool stopping = false;
  /// Why what is on the GPUs that it holds can no longer be trusted; empty if it can.
  std::string ruin;
  /// An Xid of a job's own making that one of its GPUs has had during this stint.
  std::string own_fault;
};

/// What a job has had of its GPUs since this was last asked.
struct SliceUse {
  Seconds sliced{};
  std::optional<Seconds> busy;
  /// From its latest seating.
  std::optional<Seconds> first_kernel;
};

/// Whose room for images has run out.
enum class Shortage { kNone, kHosts, kOwners };

/// How a step went.
struct Outcome {
  ckpt::Attempt setback;
  /// When the job could first run, or could last run.
  Now at;
  /// Its command ended by itself, with this code.
  std::optional<int> exit_code;
  /// It stays parked, but its CPU threads ran for a moment.
  bool thawed = false;
  /// One of its CUDA processes died during a driver call, and the rest of it lives.
  bool process_vanished = false;
  /// The driver itself refused to move it.
  bool move_refused = false;
  proto::ParkedState parked;
  /// From a dump: the image's sizes and needs, and what its owner should know about it.
  proto::ImageInfo image;
  std::vector<std::string> image_notes;
  /// A dump or a fetch may work once spare images have been deleted.
  Shortage shortage = Shortage::kNone;
  SliceUse use;
  /// Replaces what was known, where the step looked.
  std::optional<std::vector<proto::Obstacle>> obstacles;
};

/// Takes in an assignment, on an empty record if the job is new here. False if it is stale.
bool accept_assignment(proto::JobRecord& job, const proto::Assignment& assignment);

/// Answers what can be answered at once, and sets `step` if there is something to do; one that is already set
/// stays. Returns the monotonic time at which to call again even if nothing has happened.
std::optional<Seconds> plan(proto::JobRecord& job, const Facts& facts, const Now& now);

/// Records how `step` went, and clears it.
void finish_step(proto::JobRecord& job, const Outcome& outcome, const Facts& facts, const Now& now);

/// For a record from an earlier boot. The job's stint ended, at the latest, when the record was last saved.
void recover_from_reboot(proto::JobRecord& job, const Outcome& remains, const Facts& facts);

/// Cancels the job whatever it is doing, with no grace period: the next step kills it.
void cancel_at_once(proto::JobRecord& job, const std::string& reason);

proto::JobReport report_of(const proto::JobRecord& job, const Now& now);

bool is_adopted(const proto::JobRecord& job);
bool has_processes(const proto::JobRecord& job);
/// Parked, with nothing known to stand in the way of an image.
bool can_be_stored(const proto::JobRecord& job, const proto::Abilities& abilities);

}  // namespace gpurota::agent
