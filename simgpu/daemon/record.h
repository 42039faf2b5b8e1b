// record.jsonl: who used which GPU when. docs/simgpu.md describes its lines.
#pragma once

#include <sys/types.h>

#include <string>
#include <utility>

#include "base/fd.h"
#include "base/result.h"
#include "simgpu/wire.h"

namespace gpurota::simgpu {

/// Each line is one unbuffered append, so any thread may write.
class Record {
 public:
  /// Appends to what an earlier daemon wrote.
  static Result<Record> open(const std::string& directory, const HostInfo& host);

  void work(pid_t pid, const Request& work) const;
  void checkpoint_call(pid_t pid, const Request& call) const;
  void fault(pid_t pid, const Request& call, Fault fault) const;
  void xid(unsigned gpu, int xid) const;

 private:
  Record(Fd file, const HostInfo& host) : file_(std::move(file)), host_(host) {}
  Fd file_;
  HostInfo host_;
};

}  // namespace gpurota::simgpu
