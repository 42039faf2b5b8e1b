// This host's place in a cluster: its key, its certificate, and where the leaders are.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/config.h"
#include "base/event_loop.h"
#include "proto/enrolment.pb.h"
#include "proto/net/tls.h"

namespace gpurota::agent {

bool is_enrolled(const Config& config);

/// Enrols this host with a token, for `gpurota cluster join`. Returns what to tell the operator.
Result<std::string> join_cluster(const Config& config, std::string_view token);

class Membership {
 public:
  Membership(EventLoop& loop, const Config& config) : loop_(loop), config_(config) {}
  Membership(const Membership&) = delete;

  /// Reads the file again, which `cluster join` may have written. True if it has changed.
  bool reload();

  [[nodiscard]] const Result<net::Tls>& tls() const { return tls_; }
  [[nodiscard]] std::vector<std::string> leaders() const;

  /// Whether a third of the certificate's life is over, and it is time to try.
  [[nodiscard]] bool renewal_is_due() const;
  void renew(const net::Address& leader);

 private:
  Result<> take_up();

  EventLoop& loop_;
  const Config& config_;
  std::optional<std::string> file_;
  proto::HostIdentity identity_;
  net::CertificateFacts facts_;
  Result<net::Tls> tls_ = Error{};
  Subscription renewal_;
  Seconds next_try_{};
};

}  // namespace gpurota::agent
