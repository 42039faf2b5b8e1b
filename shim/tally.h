// How much GPU memory the process has on each of its devices, held against the limit of its job. The shim
// counts what it sees allocated; the rest, such as contexts and code, is the difference to what the agent
// measures.
//
// No lock is shared with the job's other processes. Each publishes what it means to take and only then adds
// up the slots, so two can be refused together, but never let in together.
#pragma once

#include <cstdint>

#include "shim/driver.h"

namespace gpurota::shim {

/// Whether the tally has a place for this device. The other functions take no other.
bool is_counted(cuda::CUdevice device);

/// Counts `bytes` if the job then has `headroom` left, and begins a change.
bool reserve(cuda::CUdevice device, uint64_t bytes, uint64_t headroom = 0);
/// Around a call that changes what the driver holds. No measurement is believed in between.
void begin_change(cuda::CUdevice device);
void end_change(cuda::CUdevice device, uint64_t returned);

/// What the job may still take.
uint64_t room_on(cuda::CUdevice device);
bool is_over_limit(cuda::CUdevice device);

/// Something of unknown size has come or gone, so the next allocation measures first.
void doubt_counts();
void count_new_context(cuda::CUdevice device);
void count_ended_context(cuda::CUdevice device);

/// A pool counts with all that it has reserved, used or not.
void add_pool(cuda::CUmemoryPool pool, cuda::CUdevice device);
void remove_pool(cuda::CUmemoryPool pool);
/// -1 if it has not been added.
cuda::CUdevice device_of_pool(cuda::CUmemoryPool pool);
uint64_t pool_attribute(cuda::CUmemoryPool pool, cuda::CUmemPool_attribute attribute);
/// Pools shrink by themselves.
void recount_pools();
void trim_pools(cuda::CUdevice device);

/// Reads the GPUs' UUIDs again.
void rename_gpus();

void forget_tally_after_fork();

}  // namespace gpurota::shim
