// The little that the shim would otherwise take from the C++ library, which it must not load.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace gpurota::shim {

/// Nanoseconds by the process's own monotonic clock, which no other process may be shown: it lags after a
/// restore.
using Nanoseconds = int64_t;
inline constexpr Nanoseconds kMicrosecond = 1000;
inline constexpr Nanoseconds kMillisecond = 1000 * kMicrosecond;
inline constexpr Nanoseconds kSecond = 1000 * kMillisecond;

inline Nanoseconds read_clock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

inline void sleep_for(Nanoseconds duration) {
  const timespec time{duration / kSecond, duration % kSecond};
  nanosleep(&time, nullptr);
}

/// For exit. It gives up after a second: the holder may be waiting for a kernel that never ends, which must
/// not keep the process alive.
inline void await_unlocked(pthread_mutex_t& mutex) {
  for (int tries = 0; tries < 1000; ++tries) {
    if (pthread_mutex_trylock(&mutex) == 0) return (void)pthread_mutex_unlock(&mutex);
    sleep_for(kMillisecond);
  }
}

class Locked {
 public:
  explicit Locked(pthread_mutex_t& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex_); }
  Locked(const Locked&) = delete;
  ~Locked() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t& mutex_;
};

/// A list of plain values. It has no destructor, because threads still use it while the process exits.
template <class T>
class List {
 public:
  [[nodiscard]] size_t size() const { return size_; }
  const T& operator[](size_t index) const { return items_[index]; }

  T* begin() { return items_; }
  T* end() { return items_ + size_; }

  /// Both are false, with nothing done, if memory has run out.
  bool add(const T& item) { return insert(end(), item); }
  bool insert(const T* before, const T& item) {
    const size_t index = before - items_;
    if (size_ == capacity_) {
      void* grown = realloc(items_, sizeof(T[1]) * (2 * size_ + 4));
      if (grown == nullptr) return false;
      items_ = static_cast<T*>(grown);
      capacity_ = 2 * size_ + 4;
    }
    memmove(items_ + index + 1, items_ + index, sizeof(T[1]) * (size_++ - index));
    items_[index] = item;
    return true;
  }

  void erase(T* item) {
    memmove(item, item + 1, sizeof(T[1]) * (end() - item - 1));
    --size_;
  }

  template <class Matches>
  void remove_if(Matches matches, size_t limit = -1) {
    for (size_t index = size_; index-- > 0 && limit > 0;) {
      if (!matches(items_[index])) continue;
      erase(items_ + index);
      --limit;
    }
  }

 private:
  T* items_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace gpurota::shim
