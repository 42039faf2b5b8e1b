#include "shim/lane.h"

#include <algorithm>

#include "shim/slot.h"

namespace gpurota::shim {
namespace {

using namespace cuda;
using namespace driver;

/// Each further escape takes this much longer, so that a long first kernel lets few others in behind it.
constexpr Nanoseconds kEscapeAfter = 250 * kMillisecond;

struct Cost {
  uint64_t key;
  Nanoseconds time;
};

constexpr int kCostBits = 12;
Cost costs[1 << kCostBits];

/// Up to when each GPU has been counted as busy, so that streams that run together count once.
Nanoseconds counted_until[control::kMostGpus];

Cost& place_of(uint64_t key) { return costs[key * 0x9e3779b97f4a7c15 >> (64 - kCostBits)]; }

const Cost* find_cost(const Likeness& likeness) {
  for (const uint64_t key : {likeness.exact, likeness.family}) {
    if (place_of(key).key == key) return &place_of(key);
  }
  return nullptr;
}

/// To predict too little stretches a turn, so a cost rises at once and falls slowly.
void learn(uint64_t key, Nanoseconds time) {
  Cost& cost = place_of(key);
  cost = {key, cost.key == key ? std::max(time, (3 * cost.time + time) / 4) : time};
}

void count_busy(CUdevice device, Nanoseconds began, Nanoseconds time, Nanoseconds now) {
  Nanoseconds& until = counted_until[static_cast<size_t>(device) % control::kMostGpus];
  const Nanoseconds from = std::max(until, began);
  until = std::min(from + time, now);
  report_busy(until - from);
}

}  // namespace

void Lane::assign(CUcontext context, CUstream stream, pthread_t thread) {
  if (context != context_) device_ = device_of(context);
  context_ = context;
  stream_ = stream;
  thread_ = thread;
}

void Lane::clear() {
  while (count_ > 0) pop();
  for (Marker& marker : markers_) {
    if (marker.event != nullptr) succeeds(cuEventDestroy_v2, marker.event);
    marker.event = nullptr;
  }
  context_ = nullptr;
  started_ = false;
}

bool Lane::record(Marker& marker) {
  if (marker.event == nullptr) {
    const InContext inside(context_);
    if (!succeeds(cuEventCreate, &marker.event, CU_EVENT_DEFAULT)) marker.event = nullptr;
  }
  return marker.event != nullptr && succeeds(cuEventRecord, marker.event, stream_);
}

void Lane::begin(Nanoseconds now) {
  if (callers_++ > 0 || count_ > 0) return;
  // From the start of the ring, so that a shallow queue needs few events.
  first_ = 1;
  began_ = now;
  started_ = record(start());
}

void Lane::end(const Likeness* submitted, Nanoseconds guess, Nanoseconds now) {
  --callers_;
  if (submitted == nullptr || !started_) return;
  if (count_ == kDepth) {
    record(markers_[(first_ + count_ - 1) % kRing]);
    return;
  }
  Marker& marker = markers_[(first_ + count_) % kRing];
  if (!record(marker)) return;
  const Cost* known = find_cost(*submitted);
  marker.likeness = *submitted;
  marker.guessed = known == nullptr && submitted->work != Work::kWait;
  marker.cost = known != nullptr ? known->time : 0;
  if (marker.guessed) marker.cost = guess;
  queued_ += marker.cost;
  guesses_ += marker.guessed ? 1 : 0;
  if (count_++ == 0) escaped_at_ = now;
}

void Lane::pop() {
  queued_ -= markers_[first_].cost;
  guesses_ -= markers_[first_].guessed ? 1 : 0;
  first_ = (first_ + 1) % kRing;
  --count_;
  escapes_ = 0;
}

void Lane::collect(Nanoseconds now) {
  if (count_ == 0) return;
  const InContext inside(context_);
  for (; count_ > 0; pop()) {
    const Marker& marker = markers_[first_];
    float milliseconds = 0;
    const CUresult result = result_of(cuEventElapsedTime, &milliseconds, start().event, marker.event);
    if (result == CUDA_ERROR_NOT_READY) return;
    // Any other error means that the context has faulted, and its work has stopped.
    if (result != CUDA_SUCCESS || !(milliseconds >= 0)) continue;
    const auto time = static_cast<Nanoseconds>(static_cast<double>(milliseconds) * kMillisecond);
    if (marker.likeness.work != Work::kWait) {
      learn(marker.likeness.family, time);
      if (marker.likeness.exact != marker.likeness.family) learn(marker.likeness.exact, time);
      count_busy(device_, began_, time, now);
    }
    began_ = std::min(began_ + time, now);
  }
}

Nanoseconds Lane::backlog(Nanoseconds now) const {
  return count_ == 0 ? 0 : queued_ - std::min(now - began_, markers_[first_].cost);
}

Nanoseconds Lane::lateness(Nanoseconds now) const {
  const Marker& first = markers_[first_];
  return count_ == 0 ? 0 : std::max<Nanoseconds>(0, now - began_ - (first.guessed ? 0 : first.cost));
}

bool Lane::is_stuck(Nanoseconds now) {
  if (std::min(lateness(now), now - escaped_at_) < (escapes_ + 1) * kEscapeAfter) return false;
  ++escapes_;
  escaped_at_ = now;
  return true;
}

}  // namespace gpurota::shim
