#pragma once

#include <memory>
#include <mutex>

#include "base/units.h"

namespace gpurota::ckpt {

/// Keeps parks that run at the same time from counting on the same free host memory. Thread-safe.
class HostMemory {
 public:
  /// Holds the promise until it is dropped, by when the memory is either in use or not needed.
  using Reservation = std::shared_ptr<void>;

  /// `floor` is never promised to anyone.
  explicit HostMemory(Bytes floor) : floor_(floor) {}

  static Bytes total();
  static Bytes available();
  Result<Reservation> reserve(Bytes bytes);

 private:
  Bytes floor_;
  std::mutex mutex_;
  Bytes promised_;
};

}  // namespace gpurota::ckpt
