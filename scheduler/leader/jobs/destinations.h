// Where else a suspended job could go on.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// The image that a stored job goes on from, if that is whole in a shared tier. Never an older one.
const proto::ImageInfo* shared_image(const Job& job);
/// The same, unless it is tied to the GPUs that the job left.
const proto::ImageInfo* portable_image(const Job& job);
/// Whether the job's shared images would be of any use without its host.
bool keeps_shared_images(const State& state, const Job& job);

/// A sentence that says why the job cannot go on from `image` on `host`, or nothing if it can.
std::optional<std::string> why_not_on(const Host& host, const Job& job, const proto::ImageInfo& image);
/// The hosts, open or not, for which there is no such reason.
std::shared_ptr<const policy::HostSet> destinations_of(const State& state, const Job& job,
                                                       const proto::ImageInfo& image);
/// An agent of the first release names no address, and would run a member as if it were the whole job.
inline bool can_join_gangs(const proto::HostInfo& host) { return !host.address().empty(); }
std::shared_ptr<const policy::HostSet> gang_hosts(const State& state, const Job& job);
/// For a job with a portable image.
bool has_other_host(const State& state, const Job& job);
/// For a parked job. Null if a store would open no other host to it.
std::shared_ptr<const policy::HostSet> destinations_once_stored(const State& state, const Job& job);
/// Whether the job, were it preempted, could go on from any host that has GPUs.
bool could_move_anywhere(const State& state, const Job& job);

/// A guess at how long it takes to store the job and restore it elsewhere.
Seconds moving_cost(const Job& job);

}  // namespace gpurota::leader
