#include "agent/watch/use_book.h"

#include <algorithm>

#include "proto/stored.h"
#include "proto/use_record.pb.h"

namespace gpurota::agent {

Result<> UseBook::load() {
  const auto record = proto::load_message<proto::UseRecord>(path_);
  if (!record && record.error().os_code == ENOENT) return {};
  if (!record) return fail("{}; move it away to count outsiders' GPU time from zero", record.error().message);
  saved_.assign(record->use().begin(), record->use().end());
  for (const proto::OutsideUse& use : saved_) totals_[use.uid()] = use;
  return {};
}

void UseBook::add(const std::vector<Share>& shares) {
  std::map<uint32_t, Share> by_user;
  for (const Share& share : shares) {
    Share& sum = by_user[share.uid];
    sum.user = share.user;
    sum.held = std::max(sum.held, share.held);
    sum.busy += share.busy;
  }
  for (const auto& [uid, sum] : by_user) {
    proto::OutsideUse& total = totals_[uid];
    total.set_uid(uid);
    total.set_user(sum.user);
    total.set_held_s(total.held_s() + sum.held.count());
    total.set_busy_s(total.busy_s() + std::min(sum.busy, sum.held).count());
    changed_ = true;
  }
}

Result<> UseBook::save() {
  if (!changed_) return {};
  proto::UseRecord record;
  for (const auto& [uid, use] : totals_) *record.add_use() = use;
  TRY(proto::save_message(path_, record));
  saved_.assign(record.use().begin(), record.use().end());
  changed_ = false;
  return {};
}

}  // namespace gpurota::agent
