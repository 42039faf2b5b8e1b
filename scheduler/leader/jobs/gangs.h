// A job that spans hosts. Each agent runs its member as a job of its own. Here one assignment becomes one for
// each member, and their reports become one, so that the rest of the leader sees a single job.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// The others must be able to reach rank 0, so a host that is known only by a loopback address comes last.
policy::Placement in_rank_order(const State& state, policy::Placement placement);
/// Gives the job its members, and them a place to meet.
void form_gang(State& state, Job& job, const policy::Placement& placement);

/// Passes the job's latest assignment on to each member that it still concerns.
void assign_members(State& state, Job& job);
/// Sends the member's assignment again, unless that is settled.
void remind_member(State& state, const Job& job, const Host& host);

/// Null unless the job is a gang with a member there.
const proto::Member* member_on(const Job& job, const Host& host);

/// These two also stop the other members, if this one has failed or left.
void take_member_report(State& state, Job& job, const Host& host, const proto::JobReport& report);
void lose_member(State& state, Job& job, const Host& host, const std::string& reason);

/// The gang holds its GPUs until every member is gone, and only then is it known how it ended.
proto::JobReport gang_report(const Job& job);

}  // namespace gpurota::leader
