#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "ckpt/parking/gpu_pairs.h"

namespace gpurota::agent {

/// Whether a job has ever moved between GPUs on this driver, and with which form of pairs. It is kept in a
/// file of one line, such as `580.65.06 visible`. Thread-safe.
class MoveHistory {
 public:
  MoveHistory(std::string path, std::string driver_version);

  [[nodiscard]] std::optional<ckpt::PairForm> proven() const;
  void prove(ckpt::PairForm form);

 private:
  [[nodiscard]] std::string line_for(ckpt::PairForm form) const;

  std::string path_;
  std::string driver_version_;
  mutable std::mutex mutex_;
  std::optional<ckpt::PairForm> proven_;
};

}  // namespace gpurota::agent
