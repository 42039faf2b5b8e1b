// Connections to the leader's port that have not yet shown who they are. Their number is bounded, and a
// crowd from one address pushes out only its own.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "scheduler/leader/service.h"

namespace gpurota::leader {

class Doorstep {
 public:
  static constexpr size_t kMostInAll = 1024;
  static constexpr size_t kMostFromOneAddress = 64;

  /// Returns the connection that has to go to make room, if one has. Ids must rise.
  std::optional<ConnectionId> arrive(ConnectionId connection, const std::string& address);
  void leave(ConnectionId connection);

 private:
  std::map<ConnectionId, std::string> address_of_;
  std::map<std::string, std::set<ConnectionId>> crowds_;
};

}  // namespace gpurota::leader
