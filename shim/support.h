// The little that the shim would otherwise take from the C++ library, which it must not load.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdlib>

namespace gpurota::shim {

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

  /// Does nothing if memory has run out.
  void add(const T& item) {
    if (void* grown = realloc(items_, sizeof(T[1]) * (size_ + 1))) {
      items_ = static_cast<T*>(grown);
      items_[size_++] = item;
    }
  }

  template <class Matches>
  void remove_if(Matches matches, size_t limit = -1) {
    for (size_t index = size_; index-- > 0 && limit > 0;) {
      if (!matches(items_[index])) continue;
      items_[index] = items_[--size_];
      --limit;
    }
  }

 private:
  T* items_ = nullptr;
  size_t size_ = 0;
};

}  // namespace gpurota::shim
