// Tests of the shim run inside a process that has it preloaded, and play the agent from there too.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "agent/gate.h"
#include "tests/shim/test_driver.h"
#include "tests/support/testing.h"

namespace gpurota::test {

/// For what must happen, however loaded the machine is.
inline constexpr Seconds kPatience{60};

/// True in a process that `run_again_as_job` started.
bool is_job();

/// Runs the current test in a new process with the shim, a closed gate and the NAME=VALUE `settings`.
/// `launcher` is a command to put in front.
void run_again_as_job(const std::vector<std::string>& settings = {}, std::vector<std::string> launcher = {});

/// The agent's side of this job's gate.
Gate& gate();
/// Whether this process has drained, or does so within `timeout`.
bool drains(Seconds timeout = kPatience);
/// For what must not happen: a longer wait could only make the test stricter.
inline bool stays_busy() { return !drains(Seconds(0.1)); }

void* driver_handle();
TestDriver& driver();
/// `name` by dlsym on the driver's handle.
void* symbol(const std::string& name);
/// `name` as a module that is linked to the driver has it.
void* linked(const std::string& name);
/// Asks `get_proc_address` for a function.
void* ask(void* get_proc_address, const std::string& name, int version = 13000, uint64_t flags = 0);

/// Calls a function of the test driver. The later arguments are 3, 4 and so on to 14, and 0.5.
int call(void* function, Word first, Word second = 2);
/// With a first argument that points to a word.
int call(void* function);
size_t count_arrivals(const std::string& function);

/// Runs `work` in a thread of its own, and returns once that has finished or sleeps at the gate.
class Attempt {
 public:
  explicit Attempt(std::function<void()> work);
  explicit Attempt(void* function) : Attempt([function] { call(function); }) {}
  Attempt(Attempt&&) = default;
  /// Opens the gate if that is what it takes to end the thread.
  ~Attempt();

  [[nodiscard]] bool held() const;
  [[nodiscard]] bool finishes() const { return done_.wait_for(kPatience) == std::future_status::ready; }

 private:
  std::future<void> done_;
};

}  // namespace gpurota::test

/// The rest of the test runs under the shim. The arguments are settings for its environment.
#define AS_JOB(...) \
  if (!::gpurota::test::is_job()) return ::gpurota::test::run_again_as_job({__VA_ARGS__})
