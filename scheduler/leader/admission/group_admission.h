// The rules for a job that is submitted as groups.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

struct AdmittedGroups {
  /// The whole, then its replicas: with the next ids, and with the environments still in their specs.
  std::vector<Job> jobs;
  std::vector<std::string> notes;
};

/// A refusal that concerns one group begins with `group 'NAME': `.
Result<AdmittedGroups> admit_groups(const State& state, const proto::User& caller,
                                    const proto::SubmitGroups& asked);

}  // namespace gpurota::leader
