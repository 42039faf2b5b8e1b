#include "scheduler/leader/ledger/ledger_source.h"

#include <unistd.h>

#include <random>

#include "base/files.h"
#include "base/text.h"
#include "proto/net/address.h"
#include "scheduler/leader/database/sqlite.h"
#include "scheduler/leader/ledger/ledger.h"

namespace gpurota::leader {
namespace {

/// A migration or a restore may keep the server busy with one statement for long.
constexpr Seconds kPatienceForBulk{600};

ServiceOptions options_for(const Config& config) {
  std::random_device random;
  return {.budgets_path = config.budgets,
          .boot = std::string(trim(read_file("/proc/sys/kernel/random/boot_id").value_or(""))),
          .new_cluster_id = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random())};
}

Result<Ledger> open_ledger(const Config& config, std::unique_ptr<Postgres> session) {
  if (!session) return Ledger::open(ledger_file(config));
  Postgres& postgres = *session;
  postgres.set_patience(kPatienceForBulk);
  Ledger ledger = TRY(Ledger::open(std::move(session), config.state_directory + "/ledger.postgres"));
  postgres.set_patience(postgres_options(config).patience);
  return ledger;
}

}  // namespace

std::string ledger_file(const Config& config) { return config.state_directory + "/ledger.sqlite"; }

PostgresOptions postgres_options(const Config& config) {
  return {.address = config.postgres,
          .password_file = config.postgres_password_file,
          .client = fmt::format("gpurota-leader {} on {}", ::getpid(), net::own_name()),
          .patience = 3 * config.takeover_after};
}

Result<Fd> claim_directory(const Config& config) {
  TRY(make_directories(config.state_directory, 0755));
  auto lock = try_lock(config.state_directory + "/lock");
  if (!lock && lock.error().os_code == EWOULDBLOCK) {
    return fail("another leader is running on {}; stop it first", config.state_directory);
  }
  return lock;
}

Result<> check_file_has_moved(const Config& config) {
  const std::string path = ledger_file(config);
  if (!path_exists(path)) return {};
  const auto standing = TRY(Sqlite::open(path))->standing();
  if (standing && *standing == Sqlite::Standing::kMoved) return {};
  return fail("`postgres` is set, but {} is also a ledger; run --move-to-postgres, or take that file away",
              path);
}

Result<std::unique_ptr<Postgres>> claim_postgres(const Config& config) {
  auto session = TRY(Postgres::connect(postgres_options(config)));
  if (!TRY(session->try_lock()))
    return fail("a leader is using {}; stop every leader first", session->name());
  session->set_patience(kPatienceForBulk);
  return session;
}

Result<Service> open_service(const Config& config, std::unique_ptr<Postgres> session) {
  Ledger ledger = TRY(open_ledger(config, std::move(session)));
  return Service::open(std::move(ledger), options_for(config), read_clocks());
}

}  // namespace gpurota::leader
