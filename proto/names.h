// The words for states and rungs, and the fixed values of the contract, as users see them.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/text.h"
#include "base/units.h"
#include "proto/job.pb.h"

namespace gpurota::proto {

enum HostState : int;

constexpr int kExitRefused = 2;
constexpr int kExitTimeLimit = 124;
constexpr int kExitOwnFailure = 125;
constexpr int kExitCancelled = 130;

constexpr Seconds kDefaultGrace{300};
constexpr Seconds kUnallocatedGrace{30};

inline bool has_ended(JobState state) {
  return state == STATE_COMPLETED || state == STATE_FAILED || state == STATE_CANCELLED ||
         state == STATE_TIMEOUT;
}

inline std::string_view name_of(JobState state) {
  constexpr std::array<std::string_view, JobState_ARRAYSIZE> kNames{
      "unknown", "pending",   "running", "paused",    "parked",
      "stored",  "completed", "failed",  "cancelled", "timeout"};
  return kNames[JobState_IsValid(state) ? state : 0];
}

/// Empty while the stint lasts.
inline std::string_view name_of(EndedBy rung) {
  constexpr std::array<std::string_view, EndedBy_ARRAYSIZE> kNames{"",        "exit",   "park",    "store",
                                                                   "requeue", "cancel", "timeout", "fault"};
  return EndedBy_IsValid(rung) ? kNames[rung] : "unknown";
}

/// Or the uid of one who has no name.
inline std::string user_name(const User& user) {
  return user.name().empty() ? std::to_string(user.uid()) : user.name();
}

/// An enumerator's word: `park` for `STEP_PARK`, given the prefix `STEP_`. Protobuf gives a value of a later
/// release the empty name.
inline std::string word_of(std::string_view enumerator, std::string_view prefix) {
  return enumerator.empty() ? "unknown" : lower_case(enumerator.substr(prefix.size()));
}

std::string name_of(HostState state);
inline std::string name_of(JobClass kind) { return word_of(JobClass_Name(kind), "CLASS_"); }
inline std::string name_of(OnPreempt choice) { return word_of(OnPreempt_Name(choice), "ON_PREEMPT_"); }

}  // namespace gpurota::proto
