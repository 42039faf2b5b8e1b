#include "scheduler/policy/round/round.h"

#include <algorithm>

#include "base/ranges.h"
#include "scheduler/policy/round/funding.h"
#include "scheduler/policy/round/handover.h"
#include "scheduler/policy/round/opening.h"
#include "scheduler/policy/round/reservations.h"
#include "scheduler/policy/round/spares.h"
#include "scheduler/policy/search/headroom.h"
#include "scheduler/policy/search/moves.h"
#include "scheduler/policy/search/order.h"

namespace gpurota::policy {
namespace {

/// Work is counted in hosts searched, accounts ranked and lanes sorted.
constexpr int64_t kWorkPerRound = 30000;
constexpr Seconds kAtOnce{0.001};
/// Claims drift as time passes, so a blocked job is looked at this many times a stint.
constexpr double kLooksPerStint = 8;
/// But looks are spaced out so that debug jobs and owed heads of queues together search about this many hosts
/// a second, and all other lanes as many again.
constexpr double kHostSearchesPerSecond = 1e4;

/// An account in line.
struct Contender {
  Standing standing;
  Account* account = nullptr;
  /// Its jobs that are worth a look, best last. Empty until the account first comes up.
  std::vector<Claim> claims;

  /// Puts the best on top of a heap.
  bool operator<(const Contender& other) const {
    return std::tie(other.standing, other.account->index) < std::tie(standing, account->index);
  }
};

class Round {
 public:
  explicit Round(Cluster& cluster) : cluster_(cluster) {}

  Plan run() {
    review_funding(cluster_, plan_);
    finish_handovers(cluster_, plan_);
    place_replacements(cluster_, plan_);
    choose_spares(cluster_, plan_);
    take_stock();
    offer_to_reservations();
    for (Account* account : cluster_.accounts.all()) {
      if (is_worth_a_look(*account)) line_up(*account);
    }
    while (!line_.empty() && (work_ < kWorkPerRound || !attempted_) && may_start()) step();
    if (line_.empty()) {
      move_for_blocked_jobs();
    } else {
      cluster_.still_offered = freed_;
    }
    finish_handovers(cluster_, plan_);
    review_funding(cluster_, plan_);
    set_next();
    return std::move(plan_);
  }

 private:
  [[nodiscard]] bool may_start() const { return cluster_.ramp.is_open(cluster_.now); }

  void take_stock() {
    if (std::exchange(cluster_.all_woken, false)) {
      for (Account* account : cluster_.accounts.all()) Cluster::wake(*account);
    }
    for (Host* host : cluster_.hosts.all()) {
      if (host->room() != 0) roomy_.push_back(host);
    }
    if (cluster_.next_move_look <= cluster_.now) {
      cluster_.next_move_look = kNever;
      cluster_.freed = roomy_;
    }
    freed_ = std::exchange(cluster_.still_offered, {});
    cluster_.offers += cluster_.freed.empty() ? 0 : 1;
    freed_.insert(freed_.end(), cluster_.freed.begin(), cluster_.freed.end());
    cluster_.freed.clear();
    std::sort(freed_.begin(), freed_.end(), [](const Host* a, const Host* b) { return a->index < b->index; });
    freed_.erase(std::unique(freed_.begin(), freed_.end()), freed_.end());
    drop_full_hosts();
  }

  void drop_full_hosts() {
    const auto full = [](const Host* host) { return host->room() == 0; };
    std::erase_if(roomy_, full);
    std::erase_if(freed_, full);
    cluster_.free_gpus = 0;
    gpus_with_room_ = 0;
    with_free_gpus_.clear();
    for (Host* host : roomy_) {
      if (host->free() != 0) with_free_gpus_.push_back(host);
      cluster_.free_gpus += count(host->free());
      gpus_with_room_ += count(host->room());
    }
    opening_ = opening_on(cluster_, freed_);
  }

  [[nodiscard]] bool is_worth_a_look(const Account& account) const {
    if (account.lanes.empty()) return false;
    return account.next_look <= cluster_.now || (offering() && account.declined != cluster_.offers);
  }

  /// A quick test that spares most searches when the freed GPUs are of use to few.
  [[nodiscard]] bool is_worth_a_look(const Account& account, const Lane& lane) const {
    if (lane.next_look <= cluster_.now) return true;
    if (!offering() || lane.declined == cluster_.offers) return false;
    const Shape& shape = lane.shape;
    const bool may_preempt = shape.window > 0 && account.funded;
    if (shape.weight < kWholeGpu) {
      return shape.gpus <= gpus_with_room_ &&
             shape.weight <= (may_preempt ? opening_.unprotected_weight : opening_.weight);
    }
    if (!may_preempt) return shape.gpus <= cluster_.free_gpus && opening_.weight == kWholeGpu;
    if (cluster_.now + Seconds(shape.window) >= opening_.until) return false;
    if (shape.gpus > 1)
      return shape.gpus <= std::max(opening_.gpus, cluster_.free_gpus) || completes_gang(shape.gpus);
    return shape.job_class != JobClass::kBatch || shape.host >= 0 || cluster_.fillers == 0 ||
           !headroom_is_for_debug(cluster_);
  }

  /// Whether the free GPUs are a good part of a gang, which is then worth a search of every host.
  [[nodiscard]] bool completes_gang(int gpus) const {
    return gpus > cluster_.hosts.largest() && 2 * cluster_.free_gpus >= gpus;
  }

  [[nodiscard]] int gpus_open_to(const Job& job) const {
    return job.spec.is_tenant() ? gpus_with_room_ : cluster_.free_gpus;
  }

  /// Whether GPUs have come free that every waiting job should be offered.
  [[nodiscard]] bool offering() const { return !freed_.empty(); }

  /// A job that starts elsewhere before its time gives its reservation back, so it takes nothing from anyone.
  void offer_to_reservations() {
    if (!offering()) return;
    std::vector<Job*> jobs;
    for (const auto& [id, job] : cluster_.reservations) {
      if (2 * gpus_open_to(*job) >= job->spec.gpus && is_worth_a_look(*job->account, *job->lane))
        jobs.push_back(job);
    }
    std::stable_sort(jobs.begin(), jobs.end(),
                     [](const Job* a, const Job* b) { return a->reserved_at < b->reserved_at; });
    for (Job* job : jobs) {
      if (work_ < kWorkPerRound && may_start()) attempt(claim_of(cluster_, *job, is_at_head(*job)));
    }
  }

  /// Enters the account with the best standing that it might have, which saves sorting its lanes unless it
  /// comes up.
  void line_up(Account& account) {
    if (account.standing && (!offering() || account.listed_for == cluster_.offers)) {
      return push({.standing = *account.standing, .account = &account});
    }
    Tier tier = may_be_owed(cluster_, account) ? Tier::kOwed : Tier::kSurplus;
    if (account.waiting_debug_jobs > 0) tier = Tier::kDebug;
    if (!account.funded) tier = Tier::kUnallocated;
    push({.standing = standing(account, tier, nullptr), .account = &account});
  }

  void push(Contender contender) {
    line_.push_back(std::move(contender));
    std::push_heap(line_.begin(), line_.end());
  }

  Standing standing(Account& account, Tier tier, const Job* job) {
    if (tier == Tier::kSurplus && !ranked_) rank();
    return standing_of(cluster_, account, tier, job);
  }

  void rank() {
    ranked_ = true;
    if (!cluster_.accounts.rank()) return;
    work_ += static_cast<int64_t>(cluster_.accounts.all().size());
    if (cluster_.order == Order::kPriority) return;
    for (Contender& contender : line_) {
      if (std::get<Tier>(contender.standing) != Tier::kSurplus) continue;
      contender.standing = standing_of(cluster_, *contender.account, Tier::kSurplus, nullptr);
    }
    std::make_heap(line_.begin(), line_.end());
  }

  void step() {
    // A surplus start counts as used at once, and may change every rank.
    if (std::get<Tier>(line_.front().standing) == Tier::kSurplus) rank();
    std::pop_heap(line_.begin(), line_.end());
    Contender contender = std::move(line_.back());
    line_.pop_back();
    Account& account = *contender.account;
    if (!is_worth_a_look(account)) return;
    if (contender.claims.empty()) {
      list_claims(contender);
    } else {
      const Claim claim = contender.claims.back();
      contender.claims.pop_back();
      if (attempt(claim)) {
        cluster_.accounts.check_funding(account);
        list_claims(contender);
      }
    }
    if (contender.claims.empty()) return finish_look(account);
    // The account stands by its best job, but its jobs keep their order.
    Tier tier = Tier::kUnallocated;
    for (const Claim& claim : contender.claims) tier = std::min(tier, claim.tier);

    account.listed_for = cluster_.offers;
    contender.standing = standing(account, tier, contender.claims.back().job);
    account.standing = contender.standing;
    push(std::move(contender));
  }

  void finish_look(Account& account) {
    account.declined = cluster_.offers;
    account.standing.reset();
    account.next_look = account.earliest_place = kNever;
    for (const Lane* lane : account.lanes) {
      account.next_look = std::min(account.next_look, lane->next_look);
      account.earliest_place = std::min(account.earliest_place, lane->first_place);
    }
  }

  void list_claims(Contender& contender) {
    Account& account = *contender.account;
    places_.clear();
    for (const Lane* lane : account.lanes) {
      if (is_worth_a_look(account, *lane)) places_.push_back(place_of(cluster_, lane->first()));
    }
    work_ += static_cast<int64_t>(account.lanes.size() + 4 * places_.size());
    std::sort(places_.begin(), places_.end());
    contender.claims.clear();
    heads_.clear();
    for (const Place& place : places_) {
      // Only a user's first job in this list can be its first of all.
      const User* user = place.job->user;
      const bool first = place.tier == Tier::kOwed && !contains(heads_, user);
      if (first) heads_.push_back(user);
      contender.claims.push_back(claim_of(cluster_, *place.job, first && is_at_head(*place.job)));
    }
    std::reverse(contender.claims.begin(), contender.claims.end());
  }

  Found search(const Claim& claim, Reach reach, std::span<Host* const> hosts) {
    if (reach != Reach::kFree && !ranked_) rank();
    const auto searched = claim.job->bound_to != nullptr ? 1 : static_cast<int64_t>(hosts.size());
    work_ += reach == Reach::kFree ? searched / 2 : 2 * searched;
    return find_placement(cluster_, claim, reach, hosts);
  }

  /// True if the job has been given GPUs.
  bool attempt(const Claim& claim) {
    // Merely lining up must not use a round up, or no round would get further than the last.
    if (!std::exchange(attempted_, true)) work_ = std::min(work_, kWorkPerRound / 2);
    if (!place(claim)) return false;
    if (claim.at_head) claim.job->user->head_started = cluster_.now;
    drop_full_hosts();
    return true;
  }

  bool place(const Claim& claim) {
    Job& job = *claim.job;
    const bool due = job.lane->next_look <= cluster_.now;
    if (!due && !offering()) return false;
    Time next_look = due ? kNever : job.lane->next_look;
    if (job.has_reservation() && !claim.allocated()) {
      cluster_.drop_seats(job);
    }
    if (waits_for_own_debug_job(job)) {
      // The end of that job wakes this lane.
      next_look = kNever;
    } else if (start_on_free_gpus(claim, due)) {
      return true;
    } else if (claim.allocated() || job.spec.memory.count > 0) {
      const bool wide = due || completes_gang(job.spec.gpus);
      const Found found = search(claim, Reach::kNow, wide ? cluster_.hosts.all() : freed_);
      if (found.offer) {
        begin_handover(cluster_, claim, *found.offer, false, plan_);
        return true;
      }
      if (wide) next_look = look_ahead(claim, found.next_yield);
    }
    job.lane->next_look = next_look;
    job.lane->declined = cluster_.offers;
    job.account->next_look = std::min(job.account->next_look, next_look);
    if (job.spec.gpus > 1 && job.spec.gpus <= cluster_.free_gpus && !job.spec.is_tenant())
      scattered_.push_back(claim);
    return false;
  }

  bool start_on_free_gpus(const Claim& claim, bool due) {
    Job& job = *claim.job;
    if (job.spec.gpus > gpus_open_to(job) || job.being_stored) return false;
    // Most hosts with tenants have scraps of room for good, and this lane has been offered those before.
    if (job.spec.is_tenant() && !due && !search(claim, Reach::kFree, freed_).offer) return false;
    const Found found = search(claim, Reach::kFree, job.spec.is_tenant() ? roomy_ : with_free_gpus_);
    if (!found.offer) return false;
    const bool had_fillers = cluster_.fillers > 0;
    start_job(cluster_, job, found.offer->seats, claim.allocated(), why_starts(claim), plan_);
    // With nobody left to keep headroom warm, those who were passed over for it may have it.
    if (had_fillers && cluster_.fillers == 0)
      cluster_.freed.insert(cluster_.freed.end(), roomy_.begin(), roomy_.end());
    return true;
  }

  [[nodiscard]] Seconds look_interval(const Job& job) const {
    const Seconds stint = job.spec.window > Seconds(0) ? job.short_stint() : kNever;
    return std::max(std::min(stint, cluster_.turn()) / kLooksPerStint, 10 * kAtOnce);
  }

  /// Reserves for a blocked job if it needs that, and says when to look at it again.
  Time look_ahead(const Claim& claim, Time next_yield) {
    Job& job = *claim.job;
    Time next = std::min(next_yield, cluster_.now + look_interval(job));
    if (review_reservation(cluster_, claim, look_interval(job)))
      work_ += 2 * static_cast<int64_t>(cluster_.hosts.all().size());
    const bool urgent = claim.tier == Tier::kDebug || (claim.at_head && claim.tier == Tier::kOwed);
    const size_t peers =
        urgent ? std::min<size_t>(cluster_.accounts.all().size(), cluster_.lanes) : cluster_.lanes;
    const auto searches = static_cast<double>(peers * cluster_.hosts.all().size());
    next = std::max(next, cluster_.now + Seconds(searches / kHostSearchesPerSecond));
    return std::min(next, job.reserved_for > cluster_.now ? job.reserved_for : kNever);
  }

  /// One move at a time, since the GPUs that its victims are to go to still look free.
  void move_for_blocked_jobs() {
    std::vector<int> tried;
    for (const Claim& claim : scattered_) {
      const Job& job = *claim.job;
      if (cluster_.moving_jobs > 0) return;
      if (job.phase != Phase::kWaiting || job.spec.gpus > cluster_.free_gpus || waits_for_own_debug_job(job))
        continue;
      if (contains(tried, job.spec.gpus)) continue;
      tried.push_back(job.spec.gpus);
      const Claim current = claim_of(cluster_, *claim.job, false);
      const Found found = find_move(cluster_, current, roomy_);
      if (found.offer) begin_handover(cluster_, current, *found.offer, true, plan_);
      cluster_.next_move_look = std::min(cluster_.next_move_look, found.next_yield);
    }
  }

  void set_next() {
    Time next = std::min(cluster_.next_timer(), cluster_.next_move_look);
    for (const Account* account : cluster_.accounts.all()) {
      if (!account->lanes.empty()) next = std::min(next, account->next_look);
    }
    std::erase_if(cluster_.freed, [](const Host* host) { return host->room() == 0; });
    if (cluster_.lanes > 0 &&
        (cluster_.all_woken || !cluster_.freed.empty() || !cluster_.still_offered.empty()))
      next = kLongAgo;
    next = std::min(plan_.next, std::max(next, cluster_.ramp.opens_at()));
    plan_.next = next > cluster_.now ? next : cluster_.now + kAtOnce;
  }

  Cluster& cluster_;

  Plan plan_;
  int64_t work_ = 0;
  bool attempted_ = false;
  bool ranked_ = false;
  int gpus_with_room_ = 0;
  /// Hosts with room; those of them with a whole GPU free; and those where room came since the last round.
  std::vector<Host*> roomy_;
  std::vector<Host*> with_free_gpus_;
  std::vector<Host*> freed_;
  Opening opening_;
  std::vector<Contender> line_;
  std::vector<Place> places_;
  std::vector<const User*> heads_;
  /// Blocked jobs for which enough GPUs were free, but not together.
  std::vector<Claim> scattered_;
};

}  // namespace

Plan run_round(Cluster& cluster) { return Round(cluster).run(); }

}  // namespace gpurota::policy
