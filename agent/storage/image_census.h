// Which images in the shared tier nobody can need. Only the leader knows that: a host may have been cut off
// and replaced, and the leader may not have heard of a host's latest images.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "proto/client.pb.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

class ImageCensus {
 public:
  /// This host's records must be added before the leader is asked.
  void add_record(const proto::JobRecord& job);
  void add_page(const proto::ImageList& page);

  /// The leader has recorded its end.
  [[nodiscard]] bool has_ended(uint64_t job) const;
  /// For a job that has not.
  [[nodiscard]] bool is_garbage(uint64_t job, uint64_t number) const;

  [[nodiscard]] const std::vector<proto::ImageView>& listed() const { return listed_; }

 private:
  struct Own {
    /// No image up to this number can still be added.
    uint64_t settled = 0;
    std::set<uint64_t> kept;
  };

  std::map<uint64_t, Own> own_;
  /// For each job that has not ended.
  std::map<uint64_t, std::set<uint64_t>> numbers_;
  std::vector<proto::ImageView> listed_;
  uint64_t last_job_ = 0;
};

}  // namespace gpurota::agent
