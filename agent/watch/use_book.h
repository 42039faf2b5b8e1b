// The GPU time that each user has had outside any job.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"
#include "proto/host.pb.h"

namespace gpurota::agent {

class UseBook {
 public:
  /// What one process had of a GPU between two looks.
  struct Share {
    uint32_t uid = 0;
    std::string user;
    Seconds held{};
    Seconds busy{};
  };

  explicit UseBook(std::string path) : path_(std::move(path)) {}

  /// A missing file is an empty book.
  Result<> load();
  /// `shares` are of one GPU, so a user with several processes there holds it only once.
  void add(const std::vector<Share>& shares);
  /// Writes the file, if anything was added.
  Result<> save();
  /// The totals by uid, as last written, so that no crash makes a reported total fall.
  [[nodiscard]] const std::vector<proto::OutsideUse>& saved() const { return saved_; }

 private:
  std::string path_;
  std::map<uint32_t, proto::OutsideUse> totals_;
  std::vector<proto::OutsideUse> saved_;
  bool changed_ = false;
};

}  // namespace gpurota::agent
