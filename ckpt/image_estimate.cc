#include "ckpt/image_estimate.h"

#include "ckpt/procfs.h"

namespace gpurota::ckpt {

Bytes image_estimate(const std::vector<pid_t>& pids) {
  Bytes total;
  for (const pid_t pid : pids) {
    for (const std::string_view field : {"RssAnon", "RssShmem", "VmSwap"})
      total += proc_size(proc_path(pid, "status"), field);
  }
  return total;
}

}  // namespace gpurota::ckpt
