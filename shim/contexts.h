// The process's contexts and open captures: what it takes to wait for its queued work without harming it.
#pragma once

#include <cstdint>

#include "shim/driver.h"

namespace gpurota::shim {

/// Waits for the queued work of every context. False, with nothing done, while a capture is open (the wait
/// would invalidate it) or once the process is exiting.
bool synchronize_contexts();

/// Keep `synchronize_contexts` away from a context that is being destroyed.
void hold_synchronization();
void allow_synchronization();
/// For the watcher's other calls to the driver.
void unless_exiting(void (*use_driver)());
/// For exit: keeps the shim's threads out of a driver that is about to be torn down.
void end_synchronization();

void context_created(cuda::CUcontext context);
void context_detached(cuda::CUcontext context);
void context_destroyed(cuda::CUcontext context);
void primary_context_released(cuda::CUdevice device);

bool capture_is_open();
/// Changes whenever a capture begins.
uint32_t captures_begun();

/// Before the driver is asked; `capture_ended` undoes it.
void capture_begins(cuda::CUstream stream);
void capture_ended(cuda::CUstream stream);
/// After a failed attempt to end it. Some failures end a capture and some leave it open.
void capture_may_have_ended(cuda::CUstream stream);
/// The calling thread's own stream goes with it.
void thread_ends();

void forget_contexts_after_fork();

}  // namespace gpurota::shim
