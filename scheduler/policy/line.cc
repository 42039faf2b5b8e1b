#include "scheduler/policy/line.h"

#include <algorithm>

#include "scheduler/policy/search/order.h"

namespace gpurota::policy {
namespace {

/// The next job of a lane.
struct Head {
  const Lane* lane = nullptr;
  std::set<Job*, GoesBefore>::const_iterator job;
  Standing standing;
  Place place;
};

Head head_at(const Cluster& cluster, const Lane& lane, std::set<Job*, GoesBefore>::const_iterator at) {
  Job& job = **at;
  return {&lane, at, standing_of(cluster, *job.account, claim_of(cluster, job, false).tier, &job),
          place_of(cluster, job)};
}

bool goes_after(const Head& a, const Head& b) {
  if (a.lane->shape.replaces != b.lane->shape.replaces) return b.lane->shape.replaces;
  if (a.standing != b.standing) return a.standing > b.standing;
  return b.place < a.place;
}

}  // namespace

Line line_of(Cluster& cluster, size_t most) {
  Line line;
  for (const auto& [id, job] : cluster.handovers) {
    if (line.head.size() < most) line.head.push_back({id, job->waiting_since});
    ++line.jobs;
    add_gpus(line.gpus, job->spec.size());
  }
  for (Account* account : cluster.accounts.all()) {
    if (!account->lanes.empty()) cluster.accounts.check_funding(*account);
  }
  cluster.accounts.rank();
  std::vector<Head> heads;
  for (const Account* account : cluster.accounts.all()) {
    for (const Lane* lane : account->lanes) {
      heads.push_back(head_at(cluster, *lane, lane->jobs.begin()));
      line.jobs += lane->jobs.size();
      add_gpus(line.gpus, lane->first().spec.size() * static_cast<double>(lane->jobs.size()));
      for (const Job* job : lane->jobs) {
        if (job->spec.window > Seconds(0))
          line.longest_wait = std::max(line.longest_wait, cluster.now - job->waiting_since);
      }
    }
  }
  std::make_heap(heads.begin(), heads.end(), goes_after);
  while (!heads.empty() && line.head.size() < most) {
    std::pop_heap(heads.begin(), heads.end(), goes_after);
    Head& best = heads.back();
    line.head.push_back({(*best.job)->spec.id, (*best.job)->waiting_since});
    if (++best.job == best.lane->jobs.end()) {
      heads.pop_back();
      continue;
    }
    best = head_at(cluster, *best.lane, best.job);
    std::push_heap(heads.begin(), heads.end(), goes_after);
  }
  return line;
}

}  // namespace gpurota::policy
