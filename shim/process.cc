#include "shim/process.h"

#include <cerrno>

#include "shim/blocks.h"
#include "shim/contexts.h"
#include "shim/devices.h"
#include "shim/memory.h"
#include "shim/pacing.h"
#include "shim/page.h"
#include "shim/settings.h"
#include "shim/slot.h"
#include "shim/support.h"
#include "shim/tally.h"
#include "shim/watcher.h"

namespace gpurota::shim {
namespace {

pthread_once_t prepared = PTHREAD_ONCE_INIT;
bool has_gate = false;

pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
bool watching = false;

std::atomic<int> initialising{0};
std::atomic<bool> initialised{false};

void reset_in_child() {
  const int saved = errno;
  // When the driver itself forks, as it does to run nvidia-modprobe, the child is its own affair.
  const bool forked_by_driver = current_thread != nullptr && current_thread->busy;
  if ((initialised || initialising > 0) && !forked_by_driver) drop_devices();
  initialised = false;
  initialising = 0;
  starting = PTHREAD_MUTEX_INITIALIZER;
  watching = false;
  forget_threads_after_fork();
  forget_contexts_after_fork();
  forget_pacing_after_fork();
  forget_memory_after_fork();
  forget_blocks_after_fork();
  forget_tally_after_fork();
  forget_slot_after_fork();
  errno = saved;
}

void prepare() {
  prepare_devices();
  pthread_atfork(nullptr, nullptr, reset_in_child);
  if (!prepare_threads(thread_ends))
    return warn("this process cannot be paused", "it has no thread key left");
  has_gate = map_control_page(control_page_path());
}

}  // namespace

Thread* join_gate() {
  if (current_thread != nullptr || control_page_path() == nullptr) return current_thread;
  pthread_once(&prepared, prepare);
  if (!has_gate) return nullptr;
  find_driver_functions();
  {
    const Locked locked(starting);
    if (!watching) start_watcher();
    watching = true;
  }
  register_thread();
  return current_thread;
}

void initialisation_begins() { ++initialising; }

void initialisation_ended(bool succeeded) {
  if (succeeded && !initialised.exchange(true)) {
    // A wrapper between the shim and the driver may have loaded it only now.
    find_driver_functions();
    // Handlers run in reverse order, so this one runs before the driver's.
    atexit(end_synchronization);
  }
  --initialising;
}

}  // namespace gpurota::shim
