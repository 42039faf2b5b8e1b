// The driver's checkpoint calls can hang, so they are made by resident helper processes that can be killed.
#pragma once

#include <functional>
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

  /// While `excuse` holds, every deadline starts over. Set it before the first call that needs it.
  void excuse_while(std::function<bool()> excuse) { excuse_ = std::move(excuse); }

  /// Ends those that are idle, which have the GPUs open. Others start when they are needed.
  void dismiss();

 private:
  struct Helper {
    Process process;
    Fd socket;
  };

  Result<Helper> take();
  Result<proto::DriverReply> ask(const Helper& helper, const proto::DriverRequest& request,
                                 Seconds deadline) const;

  std::function<bool()> excuse_;
  std::mutex mutex_;
  std::vector<Helper> idle_;
};

}  // namespace gpurota::ckpt
