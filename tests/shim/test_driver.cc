#include "tests/shim/test_driver.h"

#include <unistd.h>

#include <string_view>
#include <utility>

using namespace gpurota::test;

#define GPUROTA_PARAMETERS                                                                                \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m, \
      Word n, double real
#define GPUROTA_ARGUMENTS {a, b, c, d, e, f, g, h, i, j, k, l, m, n}, real

namespace {

constexpr int kNotFound = 500;
constexpr int kNotSupported = 801;
constexpr size_t kMostQueries = 512;

TestDriver& driver = *new TestDriver;
thread_local Word current_context = 0;

int arrive(const Arrival& arrival);

template <size_t Index>
int answer(GPUROTA_PARAMETERS) {
  return arrive({driver.queries[Index].label, GPUROTA_ARGUMENTS});
}

template <size_t... Index>
constexpr std::array<AnyFunction*, kMostQueries> make_answers(std::index_sequence<Index...>) {
  return {answer<Index>...};
}

int get_proc_address(const char* name, void** destination, int version, uint64_t flags) {
  static constexpr auto kAnswers = make_answers(std::make_index_sequence<kMostQueries>());
  const std::lock_guard lock(driver.mutex);
  *destination = nullptr;
  if (name[0] == '\0' || driver.queries.size() == kMostQueries) return kNotFound;
  *destination = reinterpret_cast<void*>(kAnswers[driver.queries.size()]);
  driver.queries.push_back({query_label(name, version, flags), destination, *destination});
  return 0;
}

int arrive(const Arrival& arrival) {
  const auto& words = arrival.words;
  const std::string& name = arrival.function;
  if (name.starts_with("cuGetProcAddress")) {
    return get_proc_address(reinterpret_cast<char*>(words[0]), reinterpret_cast<void**>(words[1]),
                            static_cast<int>(words[2]), words[3]);
  }
  if (name.starts_with("cuGetExportTable")) return kNotSupported;
  if (name.starts_with("cuDriverGetVersion")) *reinterpret_cast<int*>(words[0]) = 99000;
  if (name == "cuDevicePrimaryCtxRetain") *reinterpret_cast<Word*>(words[0]) = kPrimaryContext;
  {
    const std::lock_guard lock(driver.mutex);
    driver.arrivals.push_back(arrival);
  }
  while (driver.hold_calls) usleep(500);
  return driver.result;
}

}  // namespace

extern "C" {

TestDriver* test_driver() { return &driver; }

#define GPUROTA_SYMBOL(symbol) \
  int symbol(GPUROTA_PARAMETERS) { return arrive({#symbol, GPUROTA_ARGUMENTS}); }
GPUROTA_EVERY_SYMBOL
// Not gated.
GPUROTA_SYMBOL(cuStreamQuery)
GPUROTA_SYMBOL(cuDriverGetVersion)
// As a later driver might have them.
GPUROTA_SYMBOL(cuLaunchKernel_v9_ptsz)
GPUROTA_SYMBOL(cuLaunchSomethingNew)

int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned*, int* active) {
  *active = device == 1 && driver.primary_active;
  return 0;
}

int cuCtxSetCurrent(Word context) {
  current_context = context;
  return 0;
}

int cuCtxGetCurrent(Word* context) {
  *context = current_context;
  return 0;
}

int cuCtxGetDevice(int* device) {
  *device = 1;
  return 0;
}

int cuStreamIsCapturing(Word, int* status) {
  *status = driver.capturing;
  return 0;
}

int cuCtxSynchronize() {
  {
    const std::lock_guard lock(driver.mutex);
    driver.synchronized.push_back(current_context);
  }
  if (driver.on_synchronize) driver.on_synchronize();
  while (driver.hold_synchronize) usleep(500);
  return 0;
}
}
