// The job's control page, as this process has it mapped.
#pragma once

#include <cstdint>

#include "proto/control_page.h"

namespace gpurota::shim {

/// Null until `map_control_page` has succeeded.
[[gnu::visibility("hidden")]] extern control::Page* page;

inline uint32_t read_gate() { return __atomic_load_n(&page->header.gate, __ATOMIC_ACQUIRE); }

inline uint64_t memory_limit() { return __atomic_load_n(&page->header.memory_limit, __ATOMIC_RELAXED); }

/// Tells the agent that the job is not idle. It comes before the look at the gate, so a call that is held
/// there or in the locked driver has always been noted.
inline void note_call() {
  if (__atomic_load_n(&page->reports.called, __ATOMIC_RELAXED) == 0)
    __atomic_store_n(&page->reports.called, 1, __ATOMIC_SEQ_CST);
}

/// Says why on failure. No descriptor is kept.
bool map_control_page(const char* path);

/// Sleeps while the gate is `seen`; may return early. The time limit bounds the harm of a lost wake-up,
/// such as from an agent that died between writing and waking.
void wait_at_gate(uint32_t seen, long microseconds);

}  // namespace gpurota::shim
