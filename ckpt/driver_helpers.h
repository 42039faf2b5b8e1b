// The driver's checkpoint calls can hang, so they are made by resident helper processes that can be killed.
#pragma once

#include <mutex>
#include <vector>

#include "base/process.h"
#include "proto/checkpoint.pb.h"

namespace gpurota::ckpt {

/// Each helper makes one call at a time, so killing a hung one disturbs no other job. Thread-safe.
class DriverHelpers {
 public:
  ~DriverHelpers();

  /// Fails with ETIMEDOUT if the driver has not answered by `deadline`. An answer may still be a CUDA error.
  Result<proto::DriverReply> call(const proto::DriverRequest& request, Seconds deadline);

 private:
  struct Helper {
    Process process;
    Fd socket;
  };

  Result<Helper> take();
  static Result<proto::DriverReply> ask(const Helper& helper, const proto::DriverRequest& request,
                                        Seconds deadline);

  std::mutex mutex_;
  std::vector<Helper> idle_;
};

}  // namespace gpurota::ckpt
