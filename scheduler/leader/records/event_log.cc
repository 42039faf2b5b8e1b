#include "scheduler/leader/records/event_log.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/printable.h"
#include "base/ranges.h"
#include "base/text.h"
#include "scheduler/budgets/names.h"
#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kRecordKind = "event";
/// A page reads no more events than this, so that a filter cannot stall the leader.
constexpr uint64_t kPage = 1000;
constexpr uint64_t kPruneEvery = 1000;
constexpr size_t kLongestReason = 1024;
constexpr int kMostKinds = 16;
constexpr uint64_t kLastNumber = std::numeric_limits<uint64_t>::max();
/// In `State::waiters`, where no job has this id.
constexpr JobId kReaders = 0;

std::string key_of(uint64_t number) { return fmt::format("{:020}", number); }

bool matches(const proto::Event& event, const proto::ListEvents& filter, const std::string& wanted_account) {
  const std::string account = lower_case(event.account());
  return (filter.job() == 0 || filter.job() == event.job() || filter.job() == event.parent()) &&
         (filter.user().empty() || filter.user() == event.user()) &&
         (wanted_account.empty() || account == wanted_account || is_below(account, wanted_account)) &&
         (filter.host().empty() || contains(event.hosts(), filter.host())) &&
         (filter.kinds().empty() || contains(filter.kinds(), event.kind())) && event.at() >= filter.since();
}

}  // namespace

EventLog::EventLog(Ledger& ledger) {
  const auto last = ledger.records_in<proto::Event>(kRecordKind, {key_of(0), key_of(kLastNumber), 1, true});
  if (!last.empty()) latest_ = last.front().number();
}

void EventLog::add(State& state, proto::Event event) {
  event.set_number(++latest_);
  event.set_at(state.wall);
  event.set_reason(cut_short(event.reason(), kLongestReason));
  state.ledger.put_record(kRecordKind, key_of(latest_), event);
  if (latest_ % kPruneEvery == 0 && latest_ > kEventsKept)
    state.ledger.drop_records_before(kRecordKind, key_of(latest_ - kEventsKept + 1));
  for (auto [reader, end] = state.waiters.equal_range(kReaders); reader != end;
       reader = state.waiters.erase(reader))
    state.answer(reader->second.ticket).mutable_done();
}

void EventLog::add_after_restore(Ledger& ledger, proto::Event event, double wall) {
  // No cluster keeps up an event a millisecond, so this is also past the numbers after an earlier restore.
  latest_ = std::max(latest_ + 1, static_cast<uint64_t>(wall * 1000));
  event.set_number(latest_);
  event.set_at(wall);
  ledger.put_record(kRecordKind, key_of(latest_), event);
}

Result<> list_events(State& state, Ticket ticket, const proto::ListEvents& request) {
  if (request.kinds_size() > kMostKinds) return fail("name at most {} kinds of event", kMostKinds);
  if (request.job() != 0 && !find_array(state, request.job())) TRY(find_job(state, request.job()));
  const uint64_t latest = state.events->log.latest();
  const bool forwards = request.has_after();
  if (request.after() > latest)
    return fail("there is no event {}; the newest is {}", request.after(), latest);
  const uint64_t before = request.has_before() ? request.before() : kLastNumber;
  const std::vector<proto::Event> events = state.ledger.records_in<proto::Event>(
      kRecordKind, {key_of(request.after() + 1), key_of(before), kPage, !forwards});

  proto::EventList& list = *state.answer(ticket).mutable_events();
  list.set_latest(latest);
  list.set_next(forwards ? request.after() : before);
  list.set_more(events.size() == kPage);
  list.set_missed(forwards && !events.empty() && events.front().number() != request.after() + 1);
  const std::string account = lower_case(request.account());
  size_t bytes = 0;
  for (const proto::Event& event : events) {
    if (bytes >= kPageBytes) {
      list.set_more(true);
      break;
    }
    list.set_next(event.number());
    if (matches(event, request, account)) bytes += (*list.add_events() = event).ByteSizeLong();
  }
  if (!forwards && !events.empty() && events.back().at() < request.since() && bytes < kPageBytes)
    list.set_more(false);
  return {};
}

Result<> await_event(State& state, Ticket ticket, const proto::AwaitEvent& request) {
  if (request.after() == state.events->log.latest()) {
    state.waiters.emplace(kReaders, Waiter{ticket});
  } else {
    state.answer(ticket).mutable_done();
  }
  return {};
}

}  // namespace gpurota::leader
