// A libcuda.so.1 that only records what reaches it. It exports every symbol of the shim's table, far more
// than the simulated GPU does, and its cuGetProcAddress answers each query with a function of its own.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "shim/entry_points.h"

/// Applies GPUROTA_SYMBOL to every symbol of the shim's table.
#define GPUROTA_SYMBOLS_OF_ROW(name, kind, forms, ...) GPUROTA_##forms(GPUROTA_SYMBOL, name)
#define GPUROTA_EVERY_SYMBOL GPUROTA_ENTRY_POINTS(GPUROTA_SYMBOLS_OF_ROW)

namespace gpurota::test {

using Word = uintptr_t;
/// Every function of the test driver has this type, which uses each place where an argument can be.
using AnyFunction = int(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                        double);

struct Arrival {
  /// The symbol, or for an answer of cuGetProcAddress, `query_label`.
  std::string function;
  std::array<Word, 14> words;
  double real;
};

inline std::string query_label(const std::string& name, int version, uint64_t flags) {
  return name + " " + std::to_string(version) + " " + std::to_string(flags);
}

struct Query {
  std::string label;
  /// Where the caller wanted the answer.
  void** destination;
  void* answer;
};

struct TestDriver {
  std::mutex mutex;
  std::vector<Arrival> arrivals;
  std::vector<Query> queries;
  /// The context that was current in each cuCtxSynchronize.
  std::vector<Word> synchronized;
  /// Runs in each cuCtxSynchronize. Set it before the first CUDA call.
  std::function<void()> on_synchronize;

  /// What the recording functions return.
  std::atomic<int> result{0};
  /// While set, a call that has been recorded does not return.
  std::atomic<bool> hold_calls{false};
  std::atomic<bool> hold_synchronize{false};
  std::atomic<bool> primary_active{false};
  /// What cuStreamIsCapturing says.
  std::atomic<bool> capturing{false};
};

inline constexpr Word kPrimaryContext = 0x9000;

}  // namespace gpurota::test
