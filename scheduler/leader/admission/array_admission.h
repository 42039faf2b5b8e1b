// The rules for a new array.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/jobs/arrays.h"

namespace gpurota::leader {

struct AdmittedArray {
  /// With the next id, and with the environment still in its spec.
  Array array;
  std::vector<Job> members;
  std::vector<std::string> notes;
};

/// The array that `caller` would get, or one line that says why there can be none.
Result<AdmittedArray> admit_array(const State& state, const proto::User& caller, const proto::Submit& asked);

}  // namespace gpurota::leader
