// The leader without its sockets and clocks: events and the time go in, messages come out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/result.h"
#include "proto/cluster.pb.h"
#include "scheduler/leader/ledger/clock.h"

namespace gpurota::leader {

class Ledger;

/// Chosen by the caller: never 0, and never used twice.
using ConnectionId = uint64_t;

struct State;

struct Output {
  std::vector<std::pair<ConnectionId, proto::LeaderMessage>> messages;
  /// To be closed once the messages are sent.
  std::vector<ConnectionId> closes;
  /// When to flush again if nothing happens before.
  Seconds wait{};
  /// The ledger failed. All since the last flush is undone, and the messages only say so to clients. Close
  /// every connection and open a new service.
  std::optional<Error> failure;
};

struct ServiceOptions {
  /// Read only while the ledger has no budgets.
  std::string budgets_path;
  /// Names this boot of the host, and so the span in which the steady clock can be trusted.
  std::string boot;
  /// Random. It becomes the cluster's id if the ledger is new.
  std::string new_cluster_id;
};

/// Pass in any number of events, then flush. One flush is one transaction, and nothing comes out before it
/// is durable.
class Service {
 public:
  static Result<Service> open(Ledger ledger, const ServiceOptions& options, Moment now);
  Service(Service&&) noexcept;
  Service& operator=(Service&&) noexcept;
  ~Service();

  void receive(ConnectionId connection, const proto::AgentMessage& message, Moment now);
  void disconnected(ConnectionId connection, Moment now);
  void cancel_all(Moment now);
  /// Has the next flush write what otherwise waits for the next minute.
  void save_progress(Moment now);

  /// For what stands between the sockets and the service. A change to it is an event like any other.
  State& state(Moment now);

  [[nodiscard]] Output flush(Moment now);

 private:
  struct Parts;
  explicit Service(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpurota::leader
