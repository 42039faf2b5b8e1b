#include "agent/cluster/membership.h"

#include <algorithm>
#include <functional>
#include <memory>

#include "base/files.h"
#include "base/log.h"
#include "base/ranges.h"
#include "base/text.h"
#include "proto/net/token.h"
#include "proto/stored.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kAnswerPatience{30};
constexpr Seconds kRenewalRetry{600};
constexpr size_t kLargestAnswer = 65536;

std::string identity_path(const Config& config) { return config.state_directory + "/identity"; }

/// One request for a certificate, with a new key that never leaves this host.
class Application {
 public:
  using OnDone = std::function<void(const Result<proto::HostIdentity>&)>;

  /// `done` is called once, later. A refusal comes with EACCES.
  Application(EventLoop& loop, const net::Tls& tls, const net::Address& leader, net::KeyPair key,
              proto::CertificateRequest request, OnDone done)
      : loop_(loop), leader_(leader.text()), request_(std::move(request)), done_(std::move(done)) {
    identity_.set_key(std::move(key.private_pem));
    request_.set_version(proto::kProtocolVersion);
    request_.set_public_key(key.public_key);
    waiting_ = tls.dial(loop, leader, net::Purpose::kEnrolment, [this](Result<net::Session> session) {
      session ? ask(*std::move(session)) : finish(session.error());
    });
  }

 private:
  void ask(net::Session session) {
    identity_.set_authority(session.authority);
    connection_ = proto::Connection::start(loop_, std::move(session.transport),
                                           {[this](const std::string& payload) { finish(read(payload)); },
                                            [this](const Error& why) { finish(why); }},
                                           {.frame = kLargestAnswer});
    connection_->send(request_);
    waiting_ = loop_.after(kAnswerPatience, [this] { finish(fail("it does not answer")); });
  }

  Result<proto::HostIdentity> read(const std::string& payload) {
    const auto answer = TRY(proto::parse_message<proto::CertificateAnswer>(payload));
    if (!answer.refusal().empty()) return Error{answer.refusal(), EACCES};
    identity_.set_certificate(answer.certificate());
    TRY(net::Tls::for_host({identity_.key(), identity_.certificate(), identity_.authority()}));
    *identity_.mutable_leaders() = answer.leaders();
    // This host may know the leader by an address that the leader does not.
    if (!contains(answer.leaders(), leader_)) identity_.add_leaders(leader_);
    return identity_;
  }

  void finish(const Result<proto::HostIdentity>& outcome) {
    connection_.reset();
    waiting_.reset();
    const OnDone done = std::move(done_);
    done(outcome);
  }

  EventLoop& loop_;
  std::string leader_;
  proto::CertificateRequest request_;
  OnDone done_;
  proto::HostIdentity identity_;
  std::shared_ptr<proto::Connection> connection_;
  Subscription waiting_;
};

Result<proto::HostIdentity> apply_and_wait(const Config& config, const net::Token& token,
                                           const std::string& leader) {
  proto::CertificateRequest request;
  request.set_host(config.name);
  request.set_secret(token.secret);
  const net::Tls tls = TRY(net::Tls::for_newcomer(token.fingerprint));
  const net::Address address = TRY(net::parse_address(leader));
  net::KeyPair key = TRY(net::make_key());
  EventLoop loop;
  Result<proto::HostIdentity> outcome = Error{};
  const Application application(loop, tls, address, std::move(key), request, [&](const auto& result) {
    outcome = result;
    loop.stop();
  });
  loop.run();
  return outcome;
}

}  // namespace

bool is_enrolled(const Config& config) { return path_exists(identity_path(config)); }

Result<std::string> join_cluster(const Config& config, std::string_view token_text) {
  const net::Token token = TRY(net::parse_token(token_text));
  TRY(net::check_host_name(config.name));
  // Tried first, so that a token is not spent on a certificate that cannot be kept.
  TRY(make_directories(config.state_directory, 0755));
  TRY(TempDirectory::create(identity_path(config) + "-"));
  std::vector<std::string> troubles;
  for (const std::string& leader : token.leaders) {
    const auto identity = apply_and_wait(config, token, leader);
    if (!identity && identity.error().os_code == EACCES) return identity.error().within(leader);
    if (!identity) {
      troubles.push_back(identity.error().within(leader).message);
      continue;
    }
    TRY(proto::save_message(identity_path(config), *identity));
    return fmt::format("{} is enrolled with the leader at {}. Now start or restart its agent.\n", config.name,
                       leader);
  }
  return fail("no leader enrolled this host ({}); --leader gives another address", join(troubles, "; "));
}

bool Membership::reload() {
  const auto bytes = read_file(identity_path(config_));
  if (file_ == bytes.value_or("")) return false;
  file_ = bytes.value_or("");
  identity_.Clear();
  if (const auto taken = take_up(); !taken) tls_ = taken.error();
  return true;
}

Result<> Membership::take_up() {
  if (!is_enrolled(config_)) return fail("this host is not enrolled; see `gpurota cluster join --help`");
  identity_ = TRY(proto::load_message<proto::HostIdentity>(identity_path(config_)));
  facts_ = TRY(net::read_certificate(identity_.certificate()));
  tls_ = net::Tls::for_host({identity_.key(), identity_.certificate(), identity_.authority()});
  return {};
}

std::vector<std::string> Membership::leaders() const {
  return {identity_.leaders().begin(), identity_.leaders().end()};
}

bool Membership::renewal_is_due() const {
  return tls_ && !renewal_ && monotonic_now() >= next_try_ &&
         unix_now() >= facts_.issued + (facts_.expires - facts_.issued) / 3;
}

void Membership::renew(const net::Address& leader) {
  next_try_ = monotonic_now() + std::min(kRenewalRetry, Seconds(facts_.expires - facts_.issued) / 20);
  const auto on_done = [this](const Result<proto::HostIdentity>& identity) {
    const Result<> saved =
        identity ? proto::save_message(identity_path(config_), *identity) : identity.error();
    if (!saved) log::warn("cannot renew this host's certificate: {}", saved.error().message);
    if (saved && reload()) log::info("renewed this host's certificate");
    renewal_.reset();
  };
  auto key = net::make_key();
  if (!key) return on_done(key.error());
  proto::CertificateRequest request;
  request.set_host(facts_.name);
  renewal_ = std::make_shared<Application>(loop_, *tls_, leader, *std::move(key), request, on_done);
}

}  // namespace gpurota::agent
