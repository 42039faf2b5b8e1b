#include "scheduler/leader/connections/enrolments.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/log.h"
#include "base/spelling.h"
#include "proto/framing.h"
#include "proto/net/address.h"
#include "proto/net/token.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kTokens = "token";
constexpr std::string_view kHosts = "enrolment";

constexpr Seconds kTokenLifetime{3600};
constexpr Seconds kLongestTokenLifetime{7 * 86400};
constexpr size_t kMostTokens = 10000;
constexpr size_t kLongestReason = 1024;
constexpr size_t kLargestAuthority = 65536;

std::string authority_path(const Config& config) {
  return config.authority.empty() ? config.state_directory + "/authority.pem" : config.authority;
}

/// Where hosts reach the leaders.
std::vector<std::string> public_addresses(const Config& config) {
  if (!config.addresses.empty()) return config.addresses;
  std::vector<std::string> addresses;
  for (const std::string& listened : config.listen) {
    net::Address address = net::parse_address(listened).value_or({});
    if (address.is_wildcard()) address.host = net::own_name();
    if (addresses.empty() || addresses.back() != address.text()) addresses.push_back(address.text());
  }
  return addresses;
}

}  // namespace

Result<std::string> make_authority(const Config& config) {
  const std::string path = authority_path(config);
  if (path_exists(path)) {
    return fail(
        "{} exists, and a new authority would lock out every enrolled host; `gpurota cluster token` "
        "adds a host",
        path);
  }
  TRY(make_directories(config.state_directory, 0755));
  const std::string pem = TRY(net::Authority::generate(unix_now()));
  TRY(replace_file(path, pem, 0600));
  // The leader need not run as root.
  if (struct stat home{}; ::geteuid() == 0 && ::stat(config.state_directory.c_str(), &home) == 0) {
    if (::lchown(path.c_str(), home.st_uid, home.st_gid) != 0) return fail_errno("cannot hand {} over", path);
  }
  std::string advice = fmt::format(
      "Made the cluster's authority in {}. Keep it secret, and keep a copy.\n"
      "A leader makes its own certificate from this file; to add a second leader, copy the file there.\n",
      path);
  if (config.listen.empty()) {
    advice += fmt::format(
        "No port is open yet: set listen = [\"0.0.0.0:{}\"] in the leader's configuration, "
        "and restart the leader.\n",
        net::kDefaultPort);
  }
  return advice + "To add a host, run `gpurota cluster token`.\n";
}

Result<net::Authority> read_authority(const Config& config) {
  const std::string path = authority_path(config);
  const auto pem = read_file(path, kLargestAuthority);
  if (!pem && pem.error().os_code == ENOENT) {
    return fail(
        "the leader has no {}; run `gpurota cluster init` on its host, or copy the file from the first "
        "leader",
        path);
  }
  auto parsed = net::Authority::parse(TRY(pem));
  if (!parsed) return parsed.error().within(path);
  return parsed;
}

Enrolments::Enrolments(const Config& config, Ledger& ledger) : config_(config) {
  for (auto& entry : ledger.records<proto::TokenEntry>(kTokens)) tokens_.insert(std::move(entry));
  for (auto& entry : ledger.records<proto::EnrolmentEntry>(kHosts)) hosts_.insert(std::move(entry));
}

Result<net::Authority> Enrolments::authority() {
  if (!authority_) authority_ = TRY(read_authority(config_));
  return *authority_;
}

Result<proto::Enrolment> Enrolments::carry_out(State& state, const proto::ClusterOrder& order) {
  if (order.action() == proto::ClusterOrder::NEW_TOKEN) return new_token(state, order);
  if (order.action() == proto::ClusterOrder::REVOKE) return revoke(state, order);
  if (order.action() != proto::ClusterOrder::LIST)
    return fail("the leader does not know this request; upgrade it");
  proto::Enrolment list;
  for (const std::string& address : public_addresses(config_)) list.add_leaders(address);
  for (const auto& [name, entry] : hosts_) *list.add_certificates() = entry.latest();
  return list;
}

Result<proto::Enrolment> Enrolments::new_token(State& state, const proto::ClusterOrder& order) {
  const Seconds lifetime = order.lifetime_s() == 0 ? kTokenLifetime : Seconds(order.lifetime_s());
  if (!(lifetime.count() > 0 && lifetime <= kLongestTokenLifetime))
    return fail("a token lasts for at most {}", format_duration(kLongestTokenLifetime));
  if (!order.host().empty()) TRY(net::check_host_name(order.host()));
  const net::Token token{TRY(net::random_hex(net::kSecretBytes)), TRY(authority()).facts().fingerprint,
                         public_addresses(config_)};
  if (config_.listen.empty()) {
    return fail(
        "the leader listens on no port; set listen = [\"0.0.0.0:{}\"] in its configuration, and "
        "restart it",
        net::kDefaultPort);
  }
  for (auto next = tokens_.begin(); next != tokens_.end();) {
    const auto& [key, entry] = *next++;
    if (entry.expires() <= state.wall) drop_token(state, std::string(key));
  }
  if (tokens_.size() >= kMostTokens)
    return fail("{} tokens are unused; give one token --uses instead", kMostTokens);

  const std::string key = net::sha256(token.secret);
  proto::TokenEntry& entry = tokens_[key];
  entry.set_host(order.host());
  entry.set_expires(state.wall + lifetime.count());
  entry.set_uses_left(std::max(order.uses(), 1U));
  state.ledger.put_record(kTokens, key, entry);

  proto::Enrolment answer;
  answer.set_token(token.text());
  answer.set_token_expires(entry.expires());
  answer.mutable_leaders()->Assign(token.leaders.begin(), token.leaders.end());
  return answer;
}

Result<proto::Enrolment> Enrolments::revoke(State& state, const proto::ClusterOrder& order) {
  const auto found = hosts_.find(order.host());
  if (found == hosts_.end())
    return fail("{} is not enrolled; `gpurota cluster list` names the hosts that are",
                in_quotes(order.host()));
  if (order.reason().size() > kLongestReason) return fail("the reason is over {} bytes", kLongestReason);
  proto::Certificate& certificate = *found->second.mutable_latest();
  if (certificate.revoked() == 0) {
    certificate.set_revoked(state.wall);
    certificate.set_reason(order.reason());
    state.ledger.put_record(kHosts, found->first, found->second);
    log::warn("the certificate of {} is revoked", found->first);
  }
  // The host may still know its token, and would come back under another name.
  drop_token(state, found->second.token());
  proto::Enrolment answer;
  *answer.add_certificates() = certificate;
  return answer;
}

void Enrolments::drop_token(State& state, const std::string& key) {
  if (tokens_.erase(key) > 0) state.ledger.drop_record(kTokens, key);
}

Result<> Enrolments::check_token(const State& state, const std::string& key, const std::string& host) const {
  const auto token = tokens_.find(key);
  if (token == tokens_.end() || token->second.expires() <= state.wall)
    return fail(
        "the token has expired, is used up or was never issued; `gpurota cluster token` makes another");
  const std::string& intended = token->second.host();
  if (!intended.empty() && intended != host)
    return fail("the token is for {}, but this host is called {}", intended, host);
  // Whoever has a host's name is sent that host's jobs.
  if (intended.empty() && (state.hosts.contains(host) || check_host(host, state.wall))) {
    return fail(
        "the cluster already has a host called {0}; to enrol it again, use a token from `gpurota "
        "cluster token --host {0}`",
        host);
  }
  return {};
}

Result<proto::CertificateAnswer> Enrolments::certify(State& state, const proto::CertificateRequest& request,
                                                     const std::optional<net::CertificateFacts>& shown) {
  if (request.version() > proto::kProtocolVersion)
    return fail("the host is newer than the leader; upgrade it");
  const std::string& host = request.host();
  TRY(net::check_host_name(host));
  proto::EnrolmentEntry entry;
  if (!request.secret().empty()) {
    entry.set_token(net::sha256(request.secret()));
    TRY(check_token(state, entry.token(), host));
  } else {
    if (!shown || shown->name != host) return fail("only {} itself may renew its certificate", host);
    TRY(check(*shown, state.wall));
    entry.set_token(hosts_.at(host).token());
    entry.set_former_serial(shown->serial);
  }

  proto::CertificateAnswer answer;
  answer.set_certificate(TRY(
      TRY(authority()).certify_host(host, request.public_key(), state.wall, config_.certificate_lifetime)));
  for (const std::string& address : public_addresses(config_)) answer.add_leaders(address);
  const net::CertificateFacts facts = TRY(net::read_certificate(answer.certificate()));
  entry.mutable_latest()->set_host(host);
  entry.mutable_latest()->set_serial(facts.serial);
  entry.mutable_latest()->set_issued(facts.issued);
  entry.mutable_latest()->set_expires(facts.expires);
  state.ledger.put_record(kHosts, host, hosts_[host] = entry);
  log::info("{} {}", host, request.secret().empty() ? "has renewed its certificate" : "is enrolled");
  if (request.secret().empty()) return answer;

  proto::TokenEntry& token = tokens_.at(entry.token());
  token.set_uses_left(token.uses_left() - 1);
  state.ledger.put_record(kTokens, entry.token(), token);
  if (token.uses_left() == 0) drop_token(state, entry.token());
  return answer;
}

Result<> Enrolments::check_host(const std::string& host, double wall) const {
  const auto found = hosts_.find(host);
  const char* fault = found == hosts_.end()                      ? "is not on record"
                      : found->second.latest().revoked() != 0    ? "is revoked"
                      : found->second.latest().expires() <= wall ? "has expired"
                                                                 : nullptr;
  if (fault == nullptr) return {};
  return fail("the certificate of {0} {1}; to enrol it again, use `gpurota cluster token --host {0}`", host,
              fault);
}

Result<> Enrolments::check(const net::CertificateFacts& shown, double wall) const {
  TRY(check_host(shown.name, wall));
  const proto::EnrolmentEntry& entry = hosts_.at(shown.name);
  if (shown.serial == entry.latest().serial() || shown.serial == entry.former_serial()) return {};
  return fail("this certificate of {} has been replaced by a later one", shown.name);
}

}  // namespace gpurota::leader
