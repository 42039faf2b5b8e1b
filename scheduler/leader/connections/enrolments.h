// Which hosts belong to the cluster: their tokens and certificates, as the ledger records them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/enrolment.pb.h"
#include "proto/net/certificates.h"
#include "scheduler/leader/config.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Makes the authority's file, which must not exist. Returns what to tell the operator.
Result<std::string> make_authority(const Config& config);
Result<net::Authority> read_authority(const Config& config);

class Enrolments {
 public:
  Enrolments(const Config& config, Ledger& ledger);

  /// Read when first needed, so that `cluster init` may come after the leader's start.
  Result<net::Authority> authority();

  /// The caller has checked who asks.
  Result<proto::Enrolment> carry_out(State& state, const proto::ClusterOrder& order);

  /// `shown` is the certificate of the connection that asks, if it has one.
  Result<proto::CertificateAnswer> certify(State& state, const proto::CertificateRequest& request,
                                           const std::optional<net::CertificateFacts>& shown);

  /// Whether a certificate that the authority signed may open a connection. Only those on record may.
  [[nodiscard]] Result<> check(const net::CertificateFacts& shown, double wall) const;
  /// Whether a connection may go on, which it does through renewals.
  [[nodiscard]] Result<> check_host(const std::string& host, double wall) const;

 private:
  Result<proto::Enrolment> new_token(State& state, const proto::ClusterOrder& order);
  Result<proto::Enrolment> revoke(State& state, const proto::ClusterOrder& order);
  [[nodiscard]] Result<> check_token(const State& state, const std::string& key,
                                     const std::string& host) const;
  void drop_token(State& state, const std::string& key);

  const Config& config_;
  std::optional<net::Authority> authority_;
  /// By the digest of the secret.
  std::map<std::string, proto::TokenEntry> tokens_;
  std::map<std::string, proto::EnrolmentEntry> hosts_;
};

}  // namespace gpurota::leader
