// What has happened since this process started, for the metrics. Nothing is decided by it.
#pragma once

#include <cstdint>
#include <map>

#include "proto/job.pb.h"
#include "proto/metrics/page.h"

namespace gpurota::leader {

class Tally {
 public:
  Tally();

  void job_started(proto::JobClass job_class, Seconds wait);
  void stint_ended(const proto::Stint& stint, bool preempted);
  void job_ended(proto::JobState end);
  void flushed(Seconds took, bool failed);

  void write(metrics::Page& page) const;

 private:
  std::map<proto::JobClass, metrics::Durations> waits_;
  std::map<proto::EndedBy, uint64_t> stint_ends_;
  std::map<proto::JobState, uint64_t> job_ends_;
  uint64_t preemptions_ = 0;
  uint64_t hardware_faults_ = 0;
  metrics::Durations flushes_;
  uint64_t ledger_failures_ = 0;
};

}  // namespace gpurota::leader
