#include "scheduler/leader/connections/leases.h"

#include <algorithm>

#include "scheduler/leader/hosts/closures.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kLeases = "lease";

/// All the pings of this long share one commit.
constexpr Seconds kGrantEvery{0.4};
/// A lease that is over when it arrives. 0 would mean that none is needed.
constexpr Seconds kNoTime{1e-6};
/// For a freeze to take hold, and for clocks that run at different rates.
constexpr Seconds kMargin{2};
constexpr double kDrift = 1.01;
/// A gap between two looks that shows that the leader itself was stopped.
constexpr Seconds kStall{3};

Seconds with_margin(Seconds length) { return kDrift * length + kMargin; }

/// A stored job loses nothing by waiting for its host, and would lose its local image by a fence.
bool has_live_jobs(const State& state, const Host& host) {
  return std::any_of(host.jobs.begin(), host.jobs.end(), [&](JobId id) {
    const Job& job = state.jobs.at(id);
    return job.has_holding() || job.state() != proto::STATE_STORED;
  });
}

}  // namespace

Leases::Leases(State& state) : last_look_(state.now) {
  for (const auto& [host, entry] : state.ledger.records<proto::LeaseEntry>(kLeases))
    leases_[host] = {entry, state.now + with_margin(Seconds(entry.length_s()))};
}

void Leases::record(State& state, const std::string& host, Seconds length, bool confirmed) {
  std::optional<proto::LeaseEntry>& entry = leases_[host].entry;
  if (entry && entry->length_s() == length.count() && entry->confirmed() == confirmed) return;
  entry.emplace().set_length_s(length.count());
  entry->set_confirmed(confirmed);
  state.ledger.put_record(kLeases, host, *entry);
}

void Leases::greeted(State& state, const std::string& host) {
  Lease& lease = leases_[host];
  lease.answered.reset();
  unanswered_.erase(host);
  // It may have come back as an agent that knows nothing of leases.
  if (lease.entry) record(state, host, Seconds(lease.entry->length_s()), false);
}

void Leases::pinged(State& state, const std::string& host, ConnectionId connection, double sent_s,
                    Seconds length) {
  const Lease& lease = leases_[host];
  if (lease.answered > Seconds(0)) record(state, host, *lease.answered, true);
  if (length == Seconds(0)) return answer(state, host, {connection, sent_s}, length);
  unanswered_[host] = {connection, sent_s};
  // Its jobs may be frozen.
  if (!lease.answered) next_grant_ = state.now;
}

void Leases::answer(State& state, const std::string& host, Ping ping, Seconds length) {
  Lease& lease = leases_[host];
  if (length == Seconds(0)) {
    if (std::exchange(lease.entry, std::nullopt)) state.ledger.drop_record(kLeases, host);
    lease.end = {};
  } else if (lease.withheld) {
    length = kNoTime;
  } else {
    const proto::LeaseEntry before = lease.entry.value_or(proto::LeaseEntry());
    record(state, host, std::max(length, Seconds(before.length_s())), before.confirmed());
    lease.end = std::max(lease.end, state.now + with_margin(length));
  }
  lease.answered = length;
  proto::Pong& pong = *state.message_to(ping.connection).mutable_pong();
  pong.set_sent_s(ping.sent_s);
  pong.set_lease_s(length.count());
}

policy::Time Leases::grant(State& state, Seconds length) {
  if (unanswered_.empty()) return policy::kNever;
  if (state.now < next_grant_) return next_grant_;
  next_grant_ = state.now + kGrantEvery;
  proto::LeaseEntry proof;
  proof.set_length_s(state.now.count());
  state.ledger.put_record("lease-grant", "latest", proof);
  for (const auto& [host, ping] : std::exchange(unanswered_, {})) answer(state, host, ping, length);
  return policy::kNever;
}

policy::Time Leases::end_of(const std::string& host) const {
  const auto found = leases_.find(host);
  return found == leases_.end() ? policy::Time{} : found->second.end;
}

void Leases::withhold(const std::string& host, bool on) {
  if (const auto found = leases_.find(host); found != leases_.end()) found->second.withheld = on;
}

std::vector<std::string> Leases::lapsed(const State& state, Seconds length) {
  const bool stalled = state.now - std::exchange(last_look_, state.now) > kStall;
  if (length == Seconds(0)) return {};
  std::vector<std::string> silent;
  size_t all = 0;
  size_t heard = 0;
  for (const auto& [name, lease] : leases_) {
    const auto host = state.hosts.find(name);
    if (!lease.entry || host == state.hosts.end() || is_fenced(host->second)) continue;
    if (host->second.info.gpus().empty()) continue;
    // Half a lease, so that hosts that went silent together all count as such before the first is given up.
    const bool is_heard = host->second.connection != 0 && state.now + length / 2 < lease.end;
    if (!is_heard && !has_live_jobs(state, host->second)) continue;
    ++all;
    heard += is_heard ? 1 : 0;
    if (lease.entry->confirmed() && state.now >= lease.end) silent.push_back(name);
  }
  if (stalled || 2 * heard < all) doubt_until_ = state.now + with_margin(length);
  if (state.now < doubt_until_) silent.clear();
  return silent;
}

}  // namespace gpurota::leader
