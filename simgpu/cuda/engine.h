// Runs queued work. Start and end times are modelled: they are those of a GPU that is never kept waiting for
// a CPU. Work takes effect, and is seen to end, no sooner than its modelled end.
#pragma once

#include <deque>
#include <functional>

#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {

struct Work {
  WorkKind kind = WorkKind::kMarker;
  std::string name;
  Clock::duration duration{};
  /// Its effect; a failure is its context's fault from then on. Only a host function runs without the mutex.
  std::function<CUresult()> action;
};

/// Work in a stream.
struct Task {
  Work work;
  uint64_t id = 0;
  /// What must end first, in other streams.
  std::vector<std::shared_ptr<Task>> after;
  /// Until it has started, the earliest that it can.
  Clock::time_point start;
  Clock::time_point end;
  bool started = false;
  bool done = false;
};

struct Capture;

struct Stream {
  std::shared_ptr<Context> context;
  bool legacy = false;
  /// Whether it and its context's legacy stream wait for each other.
  bool blocking = true;
  std::deque<std::shared_ptr<Task>> queue;
  /// When the last task to leave the queue ended.
  Clock::time_point free_at;
  std::shared_ptr<Capture> capture;
};

void start_engine();

std::shared_ptr<Task> enqueue(const std::shared_ptr<Stream>& stream, Work work,
                              std::shared_ptr<Task> after = nullptr);

/// The last tasks of every stream of `context` that has any.
std::vector<std::shared_ptr<Task>> last_tasks(const Context& context);

/// The same for the streams that `stream` waits for without being told to.
std::vector<std::shared_ptr<Task>> implicit_predecessors(const Stream& stream);

void wait_for(Call& call, const std::vector<std::shared_ptr<Task>>& tasks);

bool engine_idle();

/// The time that `bytes` take at `gigabytes_per_second`, with the latency that all work has.
Clock::duration transfer_time(size_t bytes, double gigabytes_per_second);

inline constexpr double kLinkSpeed = 25;
inline constexpr double kMemorySpeed = 1000;

}  // namespace gpurota::simgpu
