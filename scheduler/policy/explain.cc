#include "scheduler/policy/explain.h"

#include <fmt/core.h>

#include <algorithm>

#include "scheduler/policy/search/order.h"
#include "scheduler/policy/search/placement.h"
#include "scheduler/policy/search/seating.h"

namespace gpurota::policy {
namespace {

std::string gpus_text(double gpus) { return fmt::format("{} GPU{}", gpus, gpus == 1 ? "" : "s"); }

std::string gpus_text(const JobSpec& job) {
  return (job.is_tenant() ? fmt::format("{}% of ", job.weight) : "") + gpus_text(job.gpus);
}

class Explainer {
 public:
  Explainer(Cluster& cluster, Job& job) : cluster_(cluster), job_(job), account_(*job.account) {}

  Explanation run() {
    cluster_.accounts.check_funding(account_);
    cluster_.accounts.rank();
    out_.account = cluster_.accounts.figures(account_);
    out_.allocated = job_.phase >= Phase::kHandover ? job_.allocated : class_tier(job_) != Tier::kUnallocated;
    if (job_.holds_gpus()) {
      explain_holder();
    } else if (job_.phase == Phase::kHandover) {
      explain_handover();
    } else if (job_.held_until > cluster_.now) {
      explain_hold();
    } else if (const auto why = cluster_.hosts.impossible(job_.spec)) {
      out_.stage = Stage::kImpossible;
      out_.reason = *why;
      out_.remedies.emplace_back("submit it again with a request that a host can meet");
    } else {
      explain_wait();
    }
    add_cost_and_deadline();
    return std::move(out_);
  }

 private:
  [[nodiscard]] std::string in(Time at) const {
    return format_duration(std::max(at - cluster_.now, Seconds(0)));
  }

  void expect(Time at) {
    out_.earliest_start = at;
    out_.expected_start = at;
  }

  void add_blocker(const Job& holder) {
    const bool listed = std::any_of(out_.blockers.begin(), out_.blockers.end(),
                                    [&](const Blocker& blocker) { return blocker.job == holder.spec.id; });
    if (listed) return;
    out_.blockers.push_back({holder.spec.id, holder.spec.account, holder.seats[0].host->spec.name,
                             holder.spec.gpus, std::max(holder.protected_until, cluster_.now)});
  }

  void add_blockers_on(const Seats& seats) {
    for (const Seat& seat : seats) {
      for (const Seat& held : seat.host->held.seats) {
        if ((held.gpus & seat.gpus) != 0) add_blocker(*held.job);
      }
    }
  }

  void explain_holder() {
    const std::string where = fmt::format("{} on {}", gpus_text(job_.spec), job_.seats[0].host->spec.name);
    if (job_.phase == Phase::kStarting) {
      out_.stage = Stage::kStarting;
      out_.reason = fmt::format("it has {} and is {}", where, job_.fresh ? "starting" : "being restored");
    } else if (job_.phase == Phase::kStopping) {
      out_.stage = Stage::kStopping;
      out_.reason = fmt::format("it is giving back {}, and will wait for its next turn", where);
    } else {
      out_.stage = Stage::kRunning;
      if (job_.allocated) out_.protected_until = job_.protected_until;
      out_.reason = fmt::format("it runs with {}, ", where);
      if (job_.protected_until > cluster_.now) {
        out_.reason += fmt::format("protected for {} more", in(job_.protected_until));
      } else {
        out_.reason += job_.allocated ? "past its window, until a job with a better claim needs them"
                                      : "unallocated, until an allocated job needs them";
      }
    }
  }

  void explain_handover() {
    out_.stage = Stage::kHandover;
    add_blockers_on(job_.seats);
    Seconds wait{0};
    for (const Blocker& blocker : out_.blockers)
      wait = std::max(wait, cluster_.find(blocker.job)->spec.suspend_cost);
    out_.earliest_start = cluster_.now;
    out_.expected_start = cluster_.now + wait;
    out_.reason = fmt::format("room for its {} is being made on {}, and is held for it", gpus_text(job_.spec),
                              job_.seats[0].host->spec.name);
    if (cluster_.ramp.is_open(cluster_.now) || job_.spec.replaces) return;
    out_.expected_start = std::max(*out_.expected_start, cluster_.ramp.opens_at());
    out_.reason += fmt::format("; the ramp limit allows the next start in {}", in(cluster_.ramp.opens_at()));
  }

  void explain_hold() {
    out_.stage = Stage::kHeld;
    if (job_.held_until == kNever) {
      out_.reason = "it is held until it is resumed";
      out_.remedies.push_back(fmt::format("resume it: gpurota resume {}", job_.spec.id));
    } else {
      expect(job_.held_until);
      out_.reason = fmt::format("it is backing off after a failure, for {} more", in(job_.held_until));
    }
  }

  void explain_wait() {
    const Claim claim = claim_of(cluster_, job_, is_at_head(job_));
    if (waits_for_own_debug_job(job_)) return explain_own_debug_job();
    if (const auto free = best_offer(cluster_, claim, Reach::kFree)) {
      if (!cluster_.ramp.is_open(cluster_.now) && !job_.spec.replaces) return explain_ramp();
      out_.stage = Stage::kStarting;
      out_.reason = fmt::format("{} has room for it now", free->seats[0].host->spec.name);
      return expect(cluster_.now);
    }
    if (const auto now = best_offer(cluster_, claim, Reach::kNow)) {
      out_.stage = Stage::kHandover;
      out_.reason =
          fmt::format("unprotected jobs on {} must give way to it now", now->seats[0].host->spec.name);
      expect(cluster_.now);
      for (const Job* victim : now->victims) {
        add_blocker(*victim);
        out_.expected_start = std::max(*out_.expected_start, cluster_.now + victim->spec.suspend_cost);
      }
      return;
    }
    const Seconds queue = count_jobs_ahead(claim);
    const auto bound = best_offer(cluster_, claim, Reach::kBound);
    if (job_.has_reservation()) {
      explain_reservation();
    } else if (!bound) {
      explain_closed_hosts();
    } else if (const auto later =
                   claim.allocated() ? best_offer(cluster_, claim, Reach::kLater) : std::nullopt) {
      explain_windows(*later, queue);
    } else {
      explain_claim(claim, *bound, queue);
    }
    if (job_.has_reservation() || bound)
      add_tenants_in_the_way(job_.has_reservation() ? job_.seats[0] : bound->seats[0]);
    if (bound && out_.earliest_start) out_.earliest_start = std::min(*out_.earliest_start, bound->ready);
    add_topology(claim);
    add_remedies(claim);
  }

  void explain_own_debug_job() {
    out_.stage = Stage::kBudget;
    out_.reason =
        fmt::format("{} has another debug job on GPUs, and a user has one at a time", job_.spec.user);
    for (const Host* host : cluster_.hosts.all()) {
      for (const Seat& held : host->held.seats) {
        const Job& other = *held.job;
        if (other.spec.job_class == JobClass::kDebug && other.user->person == job_.user->person)
          add_blocker(other);
      }
    }
    out_.remedies.emplace_back("cancel the other debug job, or submit this one as batch");
  }

  void explain_ramp() {
    out_.stage = Stage::kPlacement;
    expect(cluster_.ramp.opens_at());
    out_.reason = fmt::format(
        "there is room for it, but the ramp limit of {:g} GPUs a second allows the next start in {}",
        cluster_.ramp.rate(), in(cluster_.ramp.opens_at()));
  }

  void add_topology(const Claim& claim) {
    const JobSpec& spec = job_.spec;
    const bool kept_off = !claim.may_use_spares();
    if (job_.same != 0) {
      std::pair<int, std::string> most{-1, ""};
      for (const auto& [value, hosts] : cluster_.hosts.by_label(spec.same)) {
        if (!hosts.front()->has_label_for(spec)) continue;
        int free = 0;
        for (const Host* host : hosts)
          free += host->spare && kept_off ? 0 : count(host->free() & host->suiting(job_));
        if (free > most.first) most = {free, value};
      }
      out_.reason +=
          fmt::format("; its hosts must be in one {}, and the one with the most room, {}, has {} free",
                      spec.same, most.second, gpus_text(most.first));
      out_.remedies.push_back(fmt::format("without --same {} it could use any hosts", spec.same));
    }
    if (spec.replaces)
      out_.reason += "; it lost a host, and goes ahead of the queue once enough are to be had";
    if (!kept_off || cluster_.hosts.spares() == 0) return;
    std::vector<const Host*> spares;
    for (const Host* host : cluster_.hosts.all()) {
      if (host->spare && host->suiting(job_) != 0 && (job_.bound_to == nullptr || job_.bound_to == host))
        spares.push_back(host);
    }
    if (spares.empty()) return;
    out_.reason += fmt::format(
        "; {} {} held back from protected work", spares[0]->spec.name,
        spares.size() == 1 ? "is a spare," : fmt::format("and {} more are spares,", spares.size() - 1));
    out_.remedies.emplace_back("with --min-runtime 0 it could run on a spare, unprotected");
  }

  /// Returns how long the cluster would take to give each of them one stint.
  Seconds count_jobs_ahead(const Claim& claim) {
    const Place place = place_of(cluster_, job_);
    const Standing standing = standing_of(cluster_, account_, claim.tier, &job_);
    Seconds work{0};
    for (Account* account : cluster_.accounts.all()) {
      for (const Lane* lane : account->lanes) {
        Job& first = lane->first();
        const bool own = account == &account_;
        if (!own &&
            standing_of(cluster_, *account, claim_of(cluster_, first, false).tier, &first) >= standing)
          continue;
        for (Job* other : lane->jobs) {
          if (own && !(place_of(cluster_, *other) < place)) break;
          ++out_.jobs_ahead;
          add_gpus(out_.gpus_ahead, other->spec.size());
          work += other->spec.size() * other->short_stint();
        }
      }
    }
    return work / std::max(cluster_.hosts.gpus(), 1);
  }

  void explain_reservation() {
    out_.stage = Stage::kPlacement;
    add_blockers_on(job_.seats);
    expect(std::max(job_.reserved_for, cluster_.now));
    out_.reason = fmt::format("it has a reservation for {} on {}{}, due in {} when the last stint there ends",
                              gpus_text(job_.spec), job_.seats[0].host->spec.name,
                              job_.seats.size() > 1 ? fmt::format(" and {} more", job_.seats.size() - 1) : "",
                              in(job_.reserved_for));
  }

  void add_tenants_in_the_way(const Seat& seat) {
    const Host& host = *seat.host;
    const GpuMask crowded = seat.gpus & ~room_now(job_, host);
    if (crowded == 0) return;
    const int gpu = std::countr_zero(crowded);
    const auto tenants = std::count_if(host.held.seats.begin(), host.held.seats.end(), [&](const Seat& held) {
      return held.job->spec.is_tenant() && (held.gpus & only(gpu)) != 0;
    });
    if (tenants == 0) return;
    const Taken& taken = host.held.taken(gpu);
    const Bytes memory = host.spec.gpus[gpu].memory;
    const Bytes left{memory.count - std::min(taken.memory, memory.count)};
    out_.reason += fmt::format(
        "; on {}, {} of a GPU {} {}% and {} of it, and it needs {}", host.spec.name,
        tenants == 1 ? "the tenant" : fmt::format("the {} tenants", tenants),
        tenants == 1 ? "leaves" : "leave", kWholeGpu - taken.weight, format_size(left),
        job_.spec.is_tenant() ? fmt::format("{}% and {}", job_.spec.weight, format_size(job_.spec.gpu_memory))
                              : "all");
    if (taken.weight < kWholeGpu && left.count > 0) {
      out_.remedies.push_back(
          fmt::format("with --share-gpu, and at most --weight {} and {} of --gpu-memory, it would fit there",
                      kWholeGpu - taken.weight, format_size(left)));
    }
  }

  void explain_closed_hosts() {
    out_.stage = Stage::kPlacement;
    out_.reason = job_.hosts != nullptr && job_.bound_to == nullptr && !job_.spec.may_span_hosts
                      ? "no host in service can restore its image"
                  : job_.bound_to != nullptr
                      ? fmt::format("it can run only on {}, which is closed or lacks what it needs for now",
                                    job_.bound_to->spec.name)
                      : fmt::format("the hosts in service have no room for {}", gpus_text(job_.spec));
    out_.remedies.emplace_back("an operator can return hosts or GPUs to service: see gpurota hosts");
  }

  void explain_windows(const Offer& offer, Seconds queue) {
    out_.stage = Stage::kPlacement;
    for (const Job* victim : offer.victims) add_blocker(*victim);
    expect(offer.ready);
    *out_.expected_start += queue;
    out_.reason = fmt::format("it needs {}, and the first stints that it can follow end in {}, on {}",
                              gpus_text(job_.spec), in(offer.ready), offer.seats[0].host->spec.name);
    if (out_.jobs_ahead > 0) out_.reason += fmt::format("; waiting jobs ahead of it: {}", out_.jobs_ahead);
  }

  [[nodiscard]] std::string why_unallocated() const {
    if (job_.spec.window <= Seconds(0)) return "it has no minimum runtime";
    if (!account_.leaf) return fmt::format("{} is not an account that takes jobs", account_.path);
    for (Account* level = &account_; level != nullptr; level = level->parent) {
      const double used = cluster_.accounts.used(*level) + level->committed;
      if (level->cap && used >= *level->cap) {
        return fmt::format("{} has used or been granted {:.4g} GPU-hours of a cap of {:g}", level->path,
                           used / 3600, *level->cap / 3600);
      }
    }
    return fmt::format("{} is entitled to nothing", account_.path);
  }

  void explain_claim(const Claim& claim, const Offer& bound, Seconds queue) {
    out_.stage = Stage::kBudget;
    for (const Job* victim : bound.victims) add_blocker(*victim);
    if (!claim.allocated()) {
      out_.reason =
          fmt::format("it is unallocated ({}), so it waits until {} nobody else needs", why_unallocated(),
                      job_.spec.gpus == 1 ? "there is a GPU that" : "there are GPUs that");
      return;
    }
    const auto more_urgent = std::find_if(bound.victims.begin(), bound.victims.end(), [&](const Job* holder) {
      return holder->user == job_.user && holder->allocated && holder->urgency() > job_.urgency();
    });
    if (more_urgent != bound.victims.end()) {
      out_.earliest_start = bound.ready;
      out_.reason = fmt::format(
          "job {}, of the same user, has a higher priority or an earlier deadline, and will not give way to "
          "it",
          (*more_urgent)->spec.id);
      out_.remedies.push_back(fmt::format("suspend job {}, or submit this one with a higher --priority",
                                          (*more_urgent)->spec.id));
      return;
    }
    expect(bound.ready);
    // A waiting account's level falls by about a half in each turn.
    *out_.expected_start += queue + cluster_.turn() * std::clamp(2 * (claim.level - 1), 0.0, 64.0);
    out_.reason = fmt::format(
        "those who hold or have reserved the GPUs have as good a claim: {} has {} and is entitled to {:.2f}, "
        "and has used {:.4g} GPU-hours where {:.4g} were owed",
        account_.path, gpus_text(account_.granted.gpus), account_.entitled_gpus, out_.account.used / 3600,
        out_.account.owed / 3600);
  }

  void add_remedies(const Claim& claim) {
    std::vector<std::string>& remedies = out_.remedies;
    if (job_.spec.window <= Seconds(0)) {
      remedies.emplace_back("with --min-runtime it would be allocated, and go before every unallocated job");
    } else if (!claim.allocated()) {
      remedies.push_back(
          fmt::format("a manager can give {} a share, a higher cap or a grant", account_.path));
    } else if (claim.tier == Tier::kSurplus) {
      remedies.push_back(
          fmt::format("a larger share or a grant for {}, or fewer of its jobs running", account_.path));
    }
    const bool behind_own = claim.allocated() && claim.tier != Tier::kDebug && !claim.at_head;
    if (behind_own) remedies.emplace_back("a higher priority would put it ahead of its user's other jobs");
    if (job_.spec.job_class == JobClass::kBatch && job_.spec.gpus <= 2 && job_.fresh && account_.funded) {
      remedies.emplace_back("for a quick try, --class debug goes before all batch jobs");
    }
    if (job_.spec.gpus > 1) remedies.emplace_back("fewer GPUs are easier to place");
    if (!job_.spec.required_host.empty()) remedies.emplace_back("without -w it could use any host");
    if (!job_.spec.gpu_type.empty()) remedies.emplace_back("without a GPU type it could use any GPU");
    if (claim.allocated() && cluster_.reserved_gpus > 0 && !job_.has_reservation()) {
      remedies.emplace_back("a shorter --min-runtime may fit in before a reservation");
    }
  }

  void add_cost_and_deadline() {
    const bool runs = job_.phase == Phase::kRunning || job_.phase == Phase::kStopping;
    const Seconds this_stint = runs ? cluster_.now - job_.began : Seconds(0);
    const JobSpec& spec = job_.spec;
    const Seconds rest = std::max(
        spec.time_limit ? *spec.time_limit - job_.ran - this_stint : spec.window - this_stint, Seconds(0));
    const double rate = out_.allocated ? job_.worth : 0;
    out_.window_cost = rate * job_.window_ahead().count();
    if (spec.time_limit) out_.limit_cost = rate * rest.count();
    const Time start = job_.holds_gpus() ? cluster_.now : out_.expected_start.value_or(kNever);
    out_.deadline_at_risk = spec.deadline && start + rest > *spec.deadline;
  }

  Cluster& cluster_;
  Job& job_;
  Account& account_;
  Explanation out_;
};

}  // namespace

Explanation explain_job(Cluster& cluster, Job& job) { return Explainer(cluster, job).run(); }

const char* stage_name(Stage stage) {
  constexpr const char* kNames[] = {"running", "starting",  "stopping", "held",
                                    "budget",  "placement", "handover", "impossible"};
  return kNames[static_cast<int>(stage)];
}

}  // namespace gpurota::policy
