#include "scheduler/leader/connections/doorstep.h"

#include <algorithm>

namespace gpurota::leader {

// The oldest goes. An honest handshake is over at once, so it gets through even beside a crowd that idles.
std::optional<ConnectionId> Doorstep::arrive(ConnectionId connection, const std::string& address) {
  address_of_[connection] = address;
  std::set<ConnectionId>& own = crowds_[address];
  own.insert(connection);
  if (own.size() > kMostFromOneAddress) return *own.begin();
  if (address_of_.size() <= kMostInAll) return std::nullopt;
  const auto goes_later = [](const auto& a, const auto& b) {
    if (a.second.size() != b.second.size()) return a.second.size() < b.second.size();
    return *a.second.begin() > *b.second.begin();
  };
  return *std::max_element(crowds_.begin(), crowds_.end(), goes_later)->second.begin();
}

void Doorstep::leave(ConnectionId connection) {
  const auto gone = address_of_.extract(connection);
  if (!gone) return;
  const auto crowd = crowds_.find(gone.mapped());
  crowd->second.erase(connection);
  if (crowd->second.empty()) crowds_.erase(crowd);
}

}  // namespace gpurota::leader
