#include "scheduler/policy/search/placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "scheduler/policy/search/host_offer.h"
#include "scheduler/policy/search/parts.h"

namespace gpurota::policy {
namespace {

/// Reorders the offers that tie for the last of the first `wanted` places, so that those lie in few domains.
/// The gang has `taken`, and needs `in_all` hosts.
void gather_in_domains(std::vector<HostOffer>& offers, size_t wanted, const Seats& taken, size_t in_all) {
  const auto ties = [last = offers[wanted - 1]](const HostOffer& offer) {
    return offer.ready == last.ready && offer.cost == last.cost;
  };
  auto next = std::find_if(offers.begin(), offers.end(), ties);
  const auto end = std::find_if_not(next, offers.end(), ties);
  const auto bring_forward = [&](int domain) {
    next = std::stable_partition(next, end,
                                 [&](const HostOffer& offer) { return offer.host->domain == domain; });
  };
  std::set<int> entered;
  for (const Seat& seat : taken) entered.insert(seat.host->domain);
  for (auto offer = offers.begin(); offer != next; ++offer) entered.insert(offer->host->domain);
  entered.erase(0);
  for (const int domain : entered) bring_forward(domain);
  std::map<int, std::ptrdiff_t> sizes;
  for (auto offer = next; offer != end; ++offer) ++sizes[offer->host->domain];
  sizes.erase(0);
  for (std::ptrdiff_t missing = 0;
       !sizes.empty() &&
       (missing = static_cast<std::ptrdiff_t>(in_all - taken.size()) - (next - offers.begin())) > 0;) {
    // The smallest that has all that is missing, or else the largest.
    const auto best = std::min_element(sizes.begin(), sizes.end(), [&](const auto& a, const auto& b) {
      return std::pair(a.second < missing, std::abs(a.second - missing)) <
             std::pair(b.second < missing, std::abs(b.second - missing));
    });
    bring_forward(best->first);
    sizes.erase(best);
  }
}

class Placer {
 public:
  Placer(Cluster& cluster, const Claim& claim, Reach reach)
      : cluster_(cluster),
        search_{.cluster = cluster, .claim = claim, .reach = reach, .id = ++cluster.searches},
        job_(*claim.job) {}

  /// `hosts` are some of `all`, which decide how a gang is split.
  Found run(std::span<Host* const> hosts, std::span<Host* const> all) {
    search_.offer.ready = cluster_.now;
    if (job_.bound_to != nullptr) hosts = {&job_.bound_to, 1};
    const bool whole = job_.spec.parts.empty() ? seat(hosts, all) : seat_parts(hosts, all);
    for (const Job* victim : search_.offer.victims) victim->account->picked = 0;
    if (!whole) return {std::nullopt, search_.next_yield};
    return {std::move(search_.offer), search_.next_yield};
  }

 private:
  /// Adds the seats of `*search_.fitted`.
  bool seat(std::span<Host* const> hosts, std::span<Host* const> all) {
    const std::vector<int> sizes = Hosts::layout(*search_.fitted, all, search_.claim.may_use_spares());
    hosts_needed_ = sizes.size();
    gathers_ = sizes.size() > 1 && cluster_.hosts.has_domains();
    bool whole = !sizes.empty();
    for (auto size = sizes.begin(); whole && size != sizes.end();) {
      const auto end = std::find_if(size, sizes.end(), [&](int gpus) { return gpus != *size; });
      whole = take_hosts(hosts, *size, static_cast<size_t>(end - size));
      size = end;
    }
    return whole;
  }

  /// One after another, each in what those before it have left, and all with the claim of the whole.
  bool seat_parts(std::span<Host* const> hosts, std::span<Host* const> all) {
    const std::vector<Job*> parts = parts_of(cluster_, job_);
    search_.taken.resize(cluster_.hosts.all().size());
    for (Job* part : parts) {
      // A tenant starts on GPUs of its own, where others may then join it.
      std::optional<Job> alone;
      if (part->spec.is_tenant()) alone.emplace(*part).spec.weight = kWholeGpu;
      search_.part = part;
      search_.fitted = alone ? &*alone : part;
      const auto named = std::find(hosts.begin(), hosts.end(), part->bound_to);
      const bool seated = part->bound_to == nullptr ? seat(hosts, all)
                                                    : named != hosts.end() && seat({&part->bound_to, 1}, all);
      search_.fitted = &job_;
      if (!seated) return false;
    }
    return !parts.empty();
  }

  /// Adds `wanted` hosts with `gpus` each.
  bool take_hosts(std::span<Host* const> hosts, int gpus, size_t wanted) {
    const auto sooner = [](const HostOffer& a, const HostOffer& b) {
      return std::tuple(a.ready, a.cost, a.host->index) < std::tuple(b.ready, b.cost, b.host->index);
    };
    std::vector<HostOffer> offers;
    for (Host* host : hosts) {
      const std::optional<HostOffer> offer = offer_on(search_, *host, gpus);
      if (!offer || is_taken(*host)) continue;
      if (wanted > 1 || gathers_ || offers.empty()) {
        offers.push_back(*offer);
      } else if (sooner(*offer, offers[0])) {
        offers[0] = *offer;
      }
    }
    if (offers.size() < wanted) return false;
    // No host helps by being ready before the last one is.
    std::nth_element(offers.begin(), offers.begin() + static_cast<std::ptrdiff_t>(wanted - 1), offers.end(),
                     sooner);
    const Time ready = offers[wanted - 1].ready;
    for (HostOffer& offer : offers) offer.ready = std::max(offer.ready, ready);
    std::sort(offers.begin(), offers.end(), sooner);
    if (gathers_) gather_in_domains(offers, wanted, search_.offer.seats, hosts_needed_);
    for (const HostOffer& first_offer : offers) {
      // Victims picked since may have left an account with nothing more to give.
      const auto offer =
          search_.offer.victims.empty() ? first_offer : offer_on(search_, *first_offer.host, gpus);
      if (!offer) continue;
      take(*offer, gpus);
      if (--wanted == 0) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_taken(const Host& host) const {
    return std::any_of(search_.offer.seats.begin(), search_.offer.seats.end(),
                       [&](const Seat& s) { return s.host == &host && s.part == search_.part; });
  }

  void take(const HostOffer& offer, int gpus) {
    const Resources needs = offer.host->needs_of((search_.part != nullptr ? *search_.part : job_).spec, gpus);
    search_.offer.seats.push_back({&job_, offer.host, offer.gpus, needs, search_.part});
    if (search_.part != nullptr) {
      Seat& taken = search_.taken[offer.host->index];
      taken.gpus |= offer.gpus;
      taken.resources = taken.resources + needs;
    }
    search_.offer.ready = std::max(search_.offer.ready, offer.ready);
    search_.offer.cost += offer.cost;
    for (size_t position = 0; position < offer.host->held.seats.size(); ++position) {
      Job& victim = *offer.host->held.seats[position].job;
      if (!offer.has_victim(position) || victim.picked_in == search_.id) continue;
      victim.picked_in = search_.id;
      if (victim.allocated) victim.account->picked += victim.worth;
      search_.offer.victims.push_back(&victim);
    }
  }

  Cluster& cluster_;
  Search search_;
  Job& job_;
  /// How many hosts the job being fitted takes, and whether they are to lie in few domains.
  size_t hosts_needed_ = 0;
  bool gathers_ = false;
};

}  // namespace

Found find_placement(Cluster& cluster, const Claim& claim, Reach reach, std::span<Host* const> hosts) {
  const Job& job = *claim.job;
  if (job.same == 0 || !job.spec.may_span_hosts || job.bound_to != nullptr)
    return Placer(cluster, claim, reach).run(hosts, cluster.hosts.all());
  std::vector<bool> offered(cluster.hosts.all().size());
  for (const Host* host : hosts) offered[host->index] = true;
  Found best;
  size_t best_size = 0;
  std::vector<Host*> some;
  for (const auto& [value, group] : cluster.hosts.by_label(job.spec.same)) {
    if (!group.front()->has_label_for(job.spec)) continue;
    some.clear();
    std::copy_if(group.begin(), group.end(), std::back_inserter(some),
                 [&](const Host* host) { return offered[host->index]; });
    if (some.empty()) continue;
    Found found = Placer(cluster, claim, reach).run(some, group);
    best.next_yield = std::min(best.next_yield, found.next_yield);
    if (!found.offer) continue;
    // Of groups that tie, the one with the fewest hosts on offer leaves the most room for larger gangs.
    if (best.offer && std::tuple(best.offer->ready, best.offer->cost, best_size) <=
                          std::tuple(found.offer->ready, found.offer->cost, some.size()))
      continue;
    best.offer = std::move(found.offer);
    best_size = some.size();
  }
  return best;
}

std::optional<Offer> best_offer(Cluster& cluster, const Claim& claim, Reach reach) {
  return find_placement(cluster, claim, reach, cluster.hosts.all()).offer;
}

}  // namespace gpurota::policy
