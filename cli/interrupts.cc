#include "cli/interrupts.h"

#include <atomic>
#include <csignal>

namespace gpurota::cli {

namespace {

std::atomic<int> interrupts = 0;

void count(int /*signal*/) { ++interrupts; }

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, count);
  std::signal(SIGTERM, count);
  if (std::signal(SIGHUP, count) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

void stop_catching_interrupts() {
  if (std::signal(SIGHUP, SIG_DFL) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  std::signal(SIGINT, SIG_DFL);
}

int interrupt_count() { return interrupts; }

}  // namespace gpurota::cli
