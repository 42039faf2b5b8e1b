// The work that is queued on one stream, followed with an event behind each submission. The time between two
// events is what a submission really took, and predicts what the next one like it will.
#pragma once

#include "shim/driver.h"
#include "shim/entry_points.h"
#include "shim/support.h"

namespace gpurota::shim {

/// What to know a submission by when it comes again.
struct Likeness {
  /// Its function, and that with the size of its grid or its copy.
  uint64_t family = 0;
  uint64_t exact = 0;
  Work work = Work::kMemory;
};

/// Not thread-safe, across all lanes. None of it may be called while a capture is open.
class Lane {
 public:
  /// The most submissions that it tells apart.
  static constexpr size_t kDepth = 255;

  /// `stream` is never null. `thread` is 0 unless that is a thread's own stream.
  [[nodiscard]] bool is_for(cuda::CUcontext context, cuda::CUstream stream, pthread_t thread) const {
    return context == context_ && stream == stream_ && thread == thread_;
  }
  /// It follows nothing, and so can be given to another stream of `context`.
  [[nodiscard]] bool is_spare(cuda::CUcontext context) const {
    return count_ == 0 && callers_ == 0 && (context_ == nullptr || context_ == context);
  }
  void assign(cuda::CUcontext context, cuda::CUstream stream, pthread_t thread);
  /// Destroys its events, which must be done while its context lives.
  void clear();

  /// Around a submission. `guess` is the cost of one that has not been seen before.
  void begin(Nanoseconds now);
  void end(const Likeness* submitted, Nanoseconds guess, Nanoseconds now);

  /// Takes out what has finished, and reports the time that it took.
  void collect(Nanoseconds now);

  [[nodiscard]] cuda::CUdevice device() const { return device_; }
  [[nodiscard]] size_t count() const { return count_; }
  [[nodiscard]] bool is_guessing() const { return guesses_ > 0; }
  /// The predicted time until it is empty.
  [[nodiscard]] Nanoseconds backlog(Nanoseconds now) const;
  /// For how long its first submission has been expected to have ended.
  [[nodiscard]] Nanoseconds lateness(Nanoseconds now) const;

  /// For a submission that has no room. The queued work may be waiting for something that the program does
  /// only after this call, so while nothing ends, one is let through now and then.
  bool is_stuck(Nanoseconds now);

 private:
  static constexpr size_t kRing = kDepth + 1;

  struct Marker {
    cuda::CUevent event;
    Likeness likeness;
    Nanoseconds cost;
    bool guessed;
  };

  bool record(Marker& marker);
  void pop();
  /// The event from which the first submission is timed.
  Marker& start() { return markers_[(first_ + kDepth) % kRing]; }

  cuda::CUcontext context_ = nullptr;
  cuda::CUdevice device_ = 0;
  cuda::CUstream stream_ = nullptr;
  pthread_t thread_ = 0;
  Marker markers_[kRing]{};
  size_t first_ = 0;
  size_t count_ = 0;
  bool started_ = false;
  int callers_ = 0;
  int guesses_ = 0;
  Nanoseconds queued_ = 0;
  /// When the first submission began to run, as near as can be told.
  Nanoseconds began_ = 0;
  int escapes_ = 0;
  Nanoseconds escaped_at_ = 0;
};

}  // namespace gpurota::shim
