// The process's slot in the control page. What it says is also kept in private, and written again if the job
// overwrites it. With no slot, all of this does nothing.
#pragma once

#include <cstdint>

#include "proto/control_page.h"
#include "shim/support.h"

namespace gpurota::shim {

/// For the watcher alone, whose thread owns the slot: the kernel frees it when that thread ends, however that
/// happens. Takes a slot if need be, and is false if none is free.
bool report_drained(uint32_t gate);

void report_managed_memory();
/// Each takes 1 or -1, for a thread that begins or ceases to.
void report_waiting(int change);
void report_allocating(int change);
void report_working(bool working);
void report_holding(size_t device, control::Holding holding);

/// For the whole job.
void report_busy(Nanoseconds time);
void report_kernel();
bool kernel_is_reported();

/// What the job's live processes, this one included, have said that they hold.
uint64_t job_holding(uint32_t gpu_key);

/// What NVML counts against this process; 0 if the agent cannot tell, or does not within `timeout`. An agent
/// that has left a question open is not waited for again. One thread at a time.
uint64_t ask_agent(uint32_t gpu_key, Nanoseconds timeout);

void forget_slot_after_fork();

}  // namespace gpurota::shim
