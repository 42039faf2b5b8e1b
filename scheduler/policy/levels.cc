#include "scheduler/policy/levels.h"

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {
namespace {

double free_on(const Host& host) {
  if (host.held.tenants == 0) return count(host.usable & ~host.held.gpus);
  double free = count(host.usable);
  for (const Seat& seat : host.held.seats)
    add_gpus(free, -count(seat.gpus & host.usable) * seat.job->spec.fraction());
  return free;
}

}  // namespace

Levels levels_of(const Cluster& cluster) {
  Levels levels;
  for (const Host* host : cluster.hosts.all()) {
    const double free = free_on(*host);
    levels.in_service += count(host->usable | host->held.gpus);
    add_gpus(levels.free, free);
    if (host->held.gpus != 0) add_gpus(levels.scattered, free);
  }
  for (const Account* account : cluster.accounts.all()) {
    add_gpus(levels.waiting, account->waiting_gpus);
    if (const double owed = owed_rate(*account); owed > 0) levels.owed.emplace_back(account->path, owed);
  }
  return levels;
}

}  // namespace gpurota::policy
