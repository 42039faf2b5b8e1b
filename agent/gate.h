// The agent's side of a job's control page.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"

namespace gpurota {

namespace control {
struct Page;
}

/// Lets a job's CUDA calls through, or holds them. All state is in the page, so the gate stays as it is when
/// this object or the agent goes. Nothing that the job writes there, nor truncation, can hurt the caller.
class Gate {
 public:
  /// Makes a closed gate that belongs to the job's user, in place of any file at `path`.
  static Result<Gate> create(const std::string& path, uid_t uid, gid_t gid);

  /// Takes up an existing gate without changing it. A restore makes a new file, so attach again after one.
  /// The job can make this fail, by marking the page as newer (EPROTO) or taking a lease on it (EAGAIN).
  static Result<Gate> attach(const std::string& path);

  /// Both can be repeated, return at once, and repair a damaged page.
  Result<> open();
  Result<> close();

  /// The most that the job's processes together may take of each of its GPUs, contexts included; 0 is no
  /// limit. It covers what they allocate from now on, so set it before the gate first opens.
  Result<> set_memory_limit(Bytes limit);

  /// After `close`: waits until each of `live_pids` that uses CUDA through the shim has no call in flight and
  /// no queued work. Each pid is as that process sees it (the last of its NSpid). A frozen or locked process
  /// cannot answer. Past `timeout` the error is ETIMEDOUT and names a pid.
  Result<> wait_drained(const std::vector<pid_t>& live_pids, Seconds timeout);

  /// The calls of the job's live processes to driver functions that are newer than the shim's table.
  [[nodiscard]] Result<uint64_t> unknown_calls() const;

  /// A live process that has allocated managed memory, by the pid that it sees; 0 if there is none.
  [[nodiscard]] Result<pid_t> user_of_managed_memory() const;

 private:
  struct Unmap {
    void operator()(const control::Page* page) const;
  };

  Gate(Fd file, const control::Page* mapping) : file_(std::move(file)), futexes_(mapping) {}
  static Result<Gate> from_file(Fd file);
  Result<> set(bool opened);

  Fd file_;
  /// Only ever passed to futex(2): to touch it would raise SIGBUS once the job has truncated the file.
  std::unique_ptr<const control::Page, Unmap> futexes_;
};

}  // namespace gpurota
