#include "scheduler/leader/records/goodput_book.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "proto/goodput.pb.h"

namespace gpurota::leader {
namespace {

using policy::Time;

constexpr std::string_view kRecordKind = "goodput";
constexpr Seconds kHour{3600};
/// In GPU-seconds. Steps that cancel leave rounding behind.
constexpr double kDust = 1e-4;

int64_t hour_of(Time at) { return static_cast<int64_t>(std::floor(at / kHour)); }
Time start_of(int64_t hour) { return kHour * static_cast<double>(hour); }

}  // namespace

void GoodputBook::load(Ledger& ledger, Time now) {
  began_ = now;
  for (const auto& [key, record] : ledger.records<proto::GoodputHour>(kRecordKind)) {
    Hour& hour = hours_[record.hour()];
    const auto columns = std::min<int>({record.steps_size(), record.within_size(), kCapacity + 1});
    std::copy_n(record.steps().begin(), columns, hour.steps.begin());
    std::copy_n(record.within().begin(), columns, hour.within.begin());
    hour.interruptions = record.interruptions();
    capacity_ += hour.steps[kCapacity];
    if (record.has_began_at()) began_ = Seconds(record.began_at());
  }
  if (hours_.empty()) hour_to_change(now);
  save(ledger);
}

void GoodputBook::save(Ledger& ledger) {
  for (const int64_t number : std::exchange(changed_, {})) {
    const Hour& hour = hours_.at(number);
    proto::GoodputHour record;
    record.set_hour(number);
    record.mutable_steps()->Add(hour.steps.begin(), hour.steps.end());
    record.mutable_within()->Add(hour.within.begin(), hour.within.end());
    record.set_interruptions(hour.interruptions);
    if (number == hour_of(began_)) record.set_began_at(began_.count());
    ledger.put_record(kRecordKind, std::to_string(number), record);
  }
}

GoodputBook::Hour& GoodputBook::hour_to_change(Time at) {
  changed_.insert(hour_of(at));
  return hours_[hour_of(at)];
}

void GoodputBook::step(size_t column, double gpus, Time at) {
  at = std::max(at, began_);
  Hour& hour = hour_to_change(at);
  hour.steps.at(column) += gpus;
  hour.within.at(column) += gpus * (start_of(hour_of(at) + 1) - at).count();
}

void GoodputBook::add(const policy::Span& span, double gpus) {
  if (span.to <= std::max(span.from, began_)) return;
  step(static_cast<size_t>(span.part), gpus, span.from);
  step(static_cast<size_t>(span.part), -gpus, span.to);
}

void GoodputBook::add_interruption(Time at) { ++hour_to_change(std::max(at, began_)).interruptions; }

void GoodputBook::set_capacity(double gpus, Time now) {
  if (gpus != capacity_) step(kCapacity, gpus - std::exchange(capacity_, gpus), now);
}

Time GoodputBook::start_for(Time since) const {
  return since <= began_ ? began_ : std::max(began_, start_of(hour_of(since)));
}

GoodputBook::Sum GoodputBook::sum(Time from, Time now) const {
  Sum sum;
  Columns totals{};
  const int64_t first = hour_of(from);
  for (const auto& [number, hour] : hours_) {
    const bool counts = number >= first;
    const double after = (now - (counts ? start_of(number + 1) : from)).count();
    for (size_t column = 0; column < totals.size(); ++column)
      totals[column] += hour.steps[column] * after + (counts ? hour.within[column] : 0);
    if (counts) sum.jobs.interruptions += hour.interruptions;
  }
  for (double& total : totals) total = total < kDust ? 0 : total;
  std::copy_n(totals.begin(), policy::kParts, sum.jobs.parts.begin());
  sum.capacity_gpu_seconds = totals[kCapacity];
  return sum;
}

}  // namespace gpurota::leader
