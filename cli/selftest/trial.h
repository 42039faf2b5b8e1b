// One job, suspended once by one rung, and judged by NVML, the kernel and its own digest.
#pragma once

#include <optional>
#include <string>

#include "cli/selftest/report.h"
#include "cli/selftest/rig.h"
#include "cli/selftest/workload.h"

namespace gpurota::cli::selftest {

enum class Trial { kGate, kPark, kStore, kMove };

std::string_view name_of(Trial trial);

/// Bytes a second between a GPU and pinned host memory.
struct LinkRates {
  double out = 0;
  double in = 0;
};

class Trials {
 public:
  explicit Trials(Rig& rig) : rig_(rig) {}

  /// The rates of parking are shown beside these.
  void set_link(LinkRates link) { link_ = link; }
  /// `digest` is what the workload printed when it ran alone. A host that lacks the rung skips the trial.
  Finding run(Trial trial, const Workload& workload, const std::string& digest);

 private:
  Rig& rig_;
  std::optional<LinkRates> link_;
  size_t pace_ = 0;
};

}  // namespace gpurota::cli::selftest
