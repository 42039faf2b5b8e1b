#include "simgpu/cuda/engine.h"

#include <sys/prctl.h>

#include <algorithm>

namespace gpurota::simgpu {
namespace {

using namespace std::chrono_literals;

struct Engine {
  /// The streams that have tasks.
  std::vector<std::shared_ptr<Stream>> busy;
  std::condition_variable wake;
  /// The streams whose first task is a host function that may run.
  std::deque<std::shared_ptr<Stream>> calling;
  std::condition_variable wake_caller;
  uint64_t last_id = 0;
};

Engine& engine() { return the<Engine>(); }

void report(Verb verb, const Stream& stream, const Task& task) {
  if (static_cast<size_t>(task.work.kind) >= std::size(kWorkNames)) return;
  Request request{.verb = verb,
                  .gpu = driver().devices[stream.context->device].gpu,
                  .number = task.id,
                  .work = task.work.kind,
                  .start = unix_seconds(task.start),
                  .end = unix_seconds(task.end)};
  request.name.set(task.work.name);
  request.job.set(driver().job);
  driver().attachment->link.tell(request);
}

void start_if_ready(const std::shared_ptr<Stream>& stream) {
  Task& task = *stream->queue.front();
  if (task.started) return;
  if (!std::all_of(task.after.begin(), task.after.end(), [](const auto& other) { return other->done; }))
    return;
  for (const auto& other : std::exchange(task.after, {})) task.start = std::max(task.start, other->end);
  task.start = std::max(task.start, stream->free_at);
  task.started = true;
  if (task.work.kind == WorkKind::kHostFunction) {
    task.end = Clock::time_point::max();
    engine().calling.push_back(stream);
    engine().wake_caller.notify_one();
    return;
  }
  // A kernel fills the GPU as far as its own process goes. Other processes' do not delay it, so that the
  // record shows an overlap wherever two were let in at once.
  if (task.work.kind == WorkKind::kKernel) {
    Clock::time_point& busy_until = driver().devices[stream->context->device].busy_until;
    task.start = std::max(task.start, busy_until);
    busy_until = task.start + task.work.duration;
  }
  task.end = task.start + task.work.duration;
  // The daemon records long work even if this process is killed during it.
  if (task.work.duration >= 1ms) report(Verb::kWorkBegan, *stream, task);
}

void finish(const std::shared_ptr<Stream>& stream) {
  const std::shared_ptr<Task> task = stream->queue.front();
  CUresult& fault = stream->context->fault;
  report(Verb::kWorkEnded, *stream, *task);
  if (fault_of(*stream->context) == CUDA_SUCCESS && task->work.action) fault = task->work.action();
  task->work = {};
  task->done = true;
  stream->free_at = task->end;
  stream->queue.pop_front();
  if (stream->queue.empty()) std::erase(engine().busy, stream);
  driver().changed.notify_all();
}

void run_engine() {
  prctl(PR_SET_TIMERSLACK, 1);
  Lock lock(driver().mutex);
  while (true) {
    std::shared_ptr<Stream> next;
    auto next_end = Clock::time_point::max();
    for (const auto& stream : engine().busy) {
      start_if_ready(stream);
      const Task& task = *stream->queue.front();
      if (task.started && task.end < next_end) {
        next = stream;
        next_end = task.end;
      }
    }
    if (!next) {
      engine().wake.wait(lock);
    } else if (next_end > Clock::now()) {
      engine().wake.wait_until(lock, next_end);
    } else {
      finish(next);
    }
  }
}

void run_host_functions() {
  this_thread().runs_host_functions = true;
  Lock lock(driver().mutex);
  while (true) {
    engine().wake_caller.wait(lock, [] { return !engine().calling.empty(); });
    const std::shared_ptr<Task> task = engine().calling.front()->queue.front();
    engine().calling.pop_front();
    const auto function = std::exchange(task->work.action, {});
    lock.unlock();
    function();
    lock.lock();
    task->end = Clock::now();
    engine().wake.notify_one();
  }
}

}  // namespace

void start_engine() {
  start_thread("cuda-engine", run_engine);
  start_thread("cuda-callbacks", run_host_functions);
}

std::shared_ptr<Task> enqueue(const std::shared_ptr<Stream>& stream, Work work, std::shared_ptr<Task> after) {
  auto task = std::make_shared<Task>(Task{.work = std::move(work),
                                          .id = ++engine().last_id,
                                          .after = implicit_predecessors(*stream),
                                          .start = Clock::now()});
  if (after) task->after.push_back(std::move(after));
  stream->queue.push_back(task);
  if (stream->queue.size() == 1) {
    engine().busy.push_back(stream);
    start_if_ready(stream);
    engine().wake.notify_one();
  }
  return task;
}

std::vector<std::shared_ptr<Task>> last_tasks(const Context& context) {
  std::vector<std::shared_ptr<Task>> tasks;
  for (const auto& stream : engine().busy) {
    if (stream->context.get() == &context) tasks.push_back(stream->queue.back());
  }
  return tasks;
}

std::vector<std::shared_ptr<Task>> implicit_predecessors(const Stream& stream) {
  std::vector<std::shared_ptr<Task>> tasks;
  for (const auto& other : engine().busy) {
    if (other->context == stream.context && other->legacy != stream.legacy && other->blocking &&
        stream.blocking) {
      tasks.push_back(other->queue.back());
    }
  }
  return tasks;
}

void wait_for(Call& call, const std::vector<std::shared_ptr<Task>>& tasks) {
  for (const auto& task : tasks) driver().changed.wait(call.lock, [&] { return task->done; });
}

bool engine_idle() { return engine().busy.empty(); }

Clock::duration transfer_time(size_t bytes, double gigabytes_per_second) {
  return 2us +
         std::chrono::nanoseconds(static_cast<int64_t>(static_cast<double>(bytes) / gigabytes_per_second));
}

}  // namespace gpurota::simgpu
