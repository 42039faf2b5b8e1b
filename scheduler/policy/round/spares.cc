#include "scheduler/policy/round/spares.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "scheduler/policy/round/handover.h"
#include "scheduler/policy/search/order.h"
#include "scheduler/policy/search/placement.h"

namespace gpurota::policy {
namespace {

/// Best first.
enum class Fitness {
  kFree,
  /// Free, but a waiting job has reserved it or can run nowhere else.
  kWanted,
  /// It has small allocated jobs, which would never all end at once unless it took no more.
  kToBeEmptied,
};

struct Candidate {
  Host* host = nullptr;
  Fitness fitness = Fitness::kFree;
  Time protected_until = kLongAgo;
  int allocated_gpus = 0;

  [[nodiscard]] auto key() const {
    return std::tuple(fitness, !host->spare, protected_until, allocated_gpus, -count(host->usable),
                      -host->index);
  }
};

std::optional<Candidate> candidate(const Cluster& cluster, Host& host, bool is_named) {
  Candidate found{.host = &host};
  if (host.usable == 0 && host.spare && host.awaited_until > cluster.now) return found;
  if (host.usable == 0 || host.usable != host.of_type[0]) return std::nullopt;
  if (is_named || host.reserved.gpus != 0) found.fitness = Fitness::kWanted;
  for (const SeatList* list : {&host.held, &host.promised}) {
    for (const Seat& seat : list->seats) {
      const Job& job = *seat.job;
      if (!job.allocated) continue;
      if (job.seats.size() > 1 || (seat.gpus == host.usable && !job.spec.is_tenant())) return std::nullopt;
      found.fitness = Fitness::kToBeEmptied;
      found.protected_until = std::max({found.protected_until, job.protected_until, cluster.now});
      found.allocated_gpus += count(seat.gpus);
    }
  }
  return found;
}

/// By index: those to which a waiting job with a window is tied.
std::set<int> named_hosts(const Cluster& cluster) {
  std::set<int> named;
  for (const Account* account : cluster.accounts.all()) {
    for (const Lane* lane : account->lanes) {
      if (lane->shape.host >= 0 && lane->shape.window > 0) named.insert(lane->shape.host);
    }
  }
  return named;
}

/// How many hosts each of the gangs needs that wait for a domain and may not take its spares.
std::set<int> waiting_gangs(const Cluster& cluster) {
  std::set<int> sizes;
  const int each = std::max(cluster.hosts.largest(), 1);
  for (const Account* account : cluster.accounts.all()) {
    for (const Lane* lane : account->lanes) {
      const Shape& shape = lane->shape;
      if (shape.same != 0 && shape.window > 0 && !shape.replaces && shape.gpus > each &&
          lane->first().spec.same == kDomain)
        sizes.insert((shape.gpus + each - 1) / each);
    }
  }
  return sizes;
}

/// Spares stand in for the hosts that are out, if a gang would fit but for those. Otherwise the whole domain
/// would be of no use to it until they are repaired.
int spares_wanted(const std::vector<Host*>& hosts, int asked, const std::set<int>& gangs) {
  if (gangs.empty()) return asked;
  const auto open = static_cast<int>(
      std::count_if(hosts.begin(), hosts.end(), [](const Host* host) { return host->usable != 0; }));
  const auto larger = gangs.upper_bound(std::min(open, static_cast<int>(hosts.size()) - asked));
  return larger == gangs.begin() ? asked : std::min(asked, open - *std::prev(larger));
}

std::vector<Host*> best_spares(const Cluster& cluster, const std::vector<Host*>& hosts, int wanted,
                               const std::set<int>& named) {
  if (wanted <= 0) return {};
  std::vector<Candidate> candidates;
  for (Host* host : hosts) {
    if (const auto found = candidate(cluster, *host, named.contains(host->index)))
      candidates.push_back(*found);
  }
  // A domain keeps one host for protected work, whatever was asked.
  const size_t taken = std::min({static_cast<size_t>(wanted), hosts.size() - 1, candidates.size()});
  std::partial_sort(candidates.begin(), candidates.begin() + static_cast<std::ptrdiff_t>(taken),
                    candidates.end(),
                    [](const Candidate& a, const Candidate& b) { return a.key() < b.key(); });
  std::vector<Host*> best(taken);
  for (size_t i = 0; i < taken; ++i) best[i] = candidates[i].host;
  return best;
}

}  // namespace

void place_replacements(Cluster& cluster, Plan& plan) {
  for (auto next = cluster.replacements.begin(); next != cluster.replacements.end();) {
    Job& job = *(next++)->second;
    if (job.phase != Phase::kWaiting || job.being_stored || waits_for_own_debug_job(job)) continue;
    cluster.accounts.check_funding(*job.account);
    cluster.accounts.rank();
    const Claim claim = claim_of(cluster, job, is_at_head(job));
    if (const auto free = best_offer(cluster, claim, Reach::kFree)) {
      start_job(cluster, job, free->seats, claim.allocated(), "it goes on after a fault, ahead of the queue",
                plan);
      continue;
    }
    const Found found = find_placement(cluster, claim, Reach::kNow, cluster.hosts.all());
    if (found.offer) {
      begin_handover(cluster, claim, *found.offer, false, plan);
    } else {
      plan.next = std::min(plan.next, found.next_yield);
    }
  }
}

void choose_spares(Cluster& cluster, Plan& plan) {
  if (!cluster.spare_counts.any() && cluster.hosts.spares() == 0) return;
  const std::set<int> named = named_hosts(cluster);
  const std::set<int> gangs = waiting_gangs(cluster);
  std::vector<bool> chosen(cluster.hosts.all().size());
  for (const auto& [domain, hosts] : cluster.hosts.by_label(kDomain)) {
    const int wanted = spares_wanted(hosts, cluster.spare_counts.of(domain), gangs);
    for (const Host* host : best_spares(cluster, hosts, wanted, named)) {
      chosen[host->index] = true;
      if (host->usable == 0) plan.next = std::min(plan.next, host->awaited_until);
    }
  }
  for (Host* host : cluster.hosts.all()) {
    if (host->spare == chosen[host->index]) continue;
    cluster.set_spare(*host, !host->spare);
    plan.spares.push_back({host->spec.name, host->spare});
  }
}

}  // namespace gpurota::policy
