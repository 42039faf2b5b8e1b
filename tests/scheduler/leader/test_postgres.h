// The server that tests/e2e/test_postgres.py starts, and names in GPUROTA_TEST_POSTGRES. Its ledger is wiped.
#pragma once

#include <chrono>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>

#include "scheduler/leader/database/postgres.h"
#include "tests/support/testing.h"

namespace gpurota::leader {

inline std::string postgres_address() {
  const char* address = std::getenv("GPUROTA_TEST_POSTGRES");
  return address != nullptr ? address : "";
}

inline std::unique_ptr<Postgres> new_session() {
  if (postgres_address().empty()) throw std::runtime_error("GPUROTA_TEST_POSTGRES is not set");
  return test::must(Postgres::connect({.address = postgres_address(), .patience = Seconds(120)}));
}

/// The server frees the lock a moment after its holder has gone.
inline std::unique_ptr<Postgres> locked_session() {
  auto session = new_session();
  for (const Seconds end = monotonic_now() + Seconds(60); !test::must(session->try_lock());) {
    if (monotonic_now() > end) throw std::runtime_error("another session keeps the lock");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return session;
}

inline void empty_postgres() { test::must(locked_session()->read("DROP SCHEMA gpurota CASCADE", {}, {})); }

}  // namespace gpurota::leader
