#include "shim/pacing.h"

#include <semaphore.h>

#include <algorithm>
#include <new>

#include "shim/contexts.h"
#include "shim/page.h"
#include "shim/slot.h"
#include "shim/threads.h"

namespace gpurota::shim {
namespace {

using namespace cuda;
using namespace driver;

// Events are polled, because to wait for one could not be given up, and would spin under most contexts'
// flags.
constexpr Nanoseconds kShortestNap = 30 * kMicrosecond;
constexpr Nanoseconds kLongestNap = 5 * kMillisecond;

struct State {
  /// Held across every call that involves the lanes' events.
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  /// Never freed: a thread in the driver may have one.
  List<Lane*> lanes;
  int suspensions = 0;
  int calls_in_flight = 0;
  Nanoseconds last_call_ended = 0;
  bool working = false;
  bool has_thread = false;
  sem_t work_begins{};
};

constinit State state;
std::atomic<bool> exiting{false};

Nanoseconds read_setting(uint32_t& microseconds) {
  return std::max(kShortestNap, std::atomic_ref(microseconds).load(std::memory_order_relaxed) * kMicrosecond);
}

Nanoseconds queue_limit() { return read_setting(page->header.queue_microseconds); }

bool events_are_usable() { return state.suspensions == 0 && !exiting && !capture_is_open(); }

/// The longer that work has been overdue, the less often it is looked at.
Nanoseconds nap_for(const Lane& lane, Nanoseconds predicted, Nanoseconds now) {
  return std::clamp(std::max(lane.is_guessing() ? 0 : predicted, lane.lateness(now) / 4), kShortestNap,
                    kLongestNap);
}

/// How long to sleep before looking again, or 0 once the process has been reported idle.
Nanoseconds look_for_idleness(Nanoseconds& empty_since) {
  const Locked locked(state.mutex);
  const Nanoseconds now = read_clock();
  const Nanoseconds grace = read_setting(page->header.idle_microseconds);
  Nanoseconds nap = 0;
  if (!events_are_usable()) {
    nap = kMillisecond;
  } else {
    for (Lane* lane : state.lanes) {
      lane->collect(now);
      if (lane->count() > 0) nap = std::max(nap, nap_for(*lane, lane->backlog(now), now));
    }
    if (state.calls_in_flight > 0) nap = std::max(nap, grace);
  }
  if (nap > 0) {
    empty_since = 0;
    return nap;
  }
  if (empty_since <= state.last_call_ended) empty_since = now;
  if (now - empty_since < grace) return grace - (now - empty_since);
  state.working = false;
  report_working(false);
  return 0;
}

void* watch_for_idleness(void*) {
  become_helper("gpurota-idle");
  for (;;) {
    if (sem_wait(&state.work_begins) != 0) continue;
    Nanoseconds empty_since = 0;
    while (const Nanoseconds nap = look_for_idleness(empty_since)) sleep_for(nap);
  }
}

void begin_working() {
  if (state.working) return;
  state.working = true;
  report_working(true);
  if (!state.has_thread) {
    sem_init(&state.work_begins, 0, 0);
    // Without it the process only keeps its turns to their ends.
    state.has_thread = start_thread(watch_for_idleness, nullptr) == 0;
  }
}

Lane* find_lane(CUstream stream) {
  CUcontext context = nullptr;
  if (stream == nullptr || !succeeds(cuStreamGetCtx, stream, &context)) return nullptr;
  const pthread_t thread = reinterpret_cast<uintptr_t>(stream) == kStreamPerThread ? pthread_self() : 0;
  Lane* spare = nullptr;
  for (Lane* lane : state.lanes) {
    if (lane->is_for(context, stream, thread)) return lane;
    if (spare == nullptr && lane->is_spare(context)) spare = lane;
  }
  if (spare == nullptr) {
    void* memory = malloc(sizeof(Lane));
    if (memory == nullptr) return nullptr;
    spare = new (memory) Lane;
    if (!state.lanes.add(spare)) {
      free(memory);
      return nullptr;
    }
  }
  spare->assign(context, stream, thread);
  return spare;
}

Nanoseconds backlog_on(CUdevice device, Nanoseconds now) {
  Nanoseconds backlog = 0;
  for (const Lane* lane : state.lanes) backlog += lane->device() == device ? lane->backlog(now) : 0;
  return backlog;
}

/// 0 if there is room. An empty stream always has some, since the work on the others may be waiting for it.
Nanoseconds time_until_room(Lane& lane, Nanoseconds now) {
  const Nanoseconds limit = queue_limit();
  const auto has_room = [&] {
    return lane.count() == 0 || (lane.count() < Lane::kDepth && backlog_on(lane.device(), now) < limit);
  };
  lane.collect(now);
  if (has_room()) return 0;
  for (Lane* other : state.lanes) {
    if (other != &lane && other->device() == lane.device()) other->collect(now);
  }
  if (has_room() || lane.is_stuck(now)) return 0;
  // Past the moment when there is room, so that short kernels do not cost a wake-up each.
  const Nanoseconds excess = std::max<Nanoseconds>(backlog_on(lane.device(), now) - limit, 0);
  const Nanoseconds own = lane.backlog(now);
  return nap_for(lane, std::min(excess + std::min(limit, own) / 8, own), now);
}

}  // namespace

Nanoseconds admit(Submission& submission) {
  const Locked locked(state.mutex);
  const Nanoseconds now = read_clock();
  Lane* lane = events_are_usable() ? find_lane(submission.stream) : nullptr;
  if (lane != nullptr) {
    if (const Nanoseconds nap = time_until_room(*lane, now)) return nap;
    lane->begin(now);
  }
  submission.lane = lane;
  submission.wakes_idle_thread = !state.working;
  begin_working();
  ++state.calls_in_flight;
  return 0;
}

void end_submission(const Submission& submission, bool succeeded) {
  {
    const Locked locked(state.mutex);
    state.last_call_ended = read_clock();
    --state.calls_in_flight;
    const Likeness* submitted = succeeded && events_are_usable() ? &submission.likeness : nullptr;
    if (submission.lane != nullptr) submission.lane->end(submitted, queue_limit(), state.last_call_ended);
  }
  // Only now, since the GPU is idle until the first launch of a turn is in.
  if (submission.wakes_idle_thread) sem_post(&state.work_begins);
}

void await_event_calls() { const Locked locked(state.mutex); }

void suspend_pacing() {
  const Locked locked(state.mutex);
  ++state.suspensions;
  for (Lane* lane : state.lanes) {
    if (!capture_is_open()) lane->collect(read_clock());
    lane->clear();
  }
}

void resume_pacing() {
  const Locked locked(state.mutex);
  --state.suspensions;
}

void end_pacing() {
  exiting = true;
  await_unlocked(state.mutex);
}

void forget_pacing_after_fork() { state = State{}; }

}  // namespace gpurota::shim
