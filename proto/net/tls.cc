#include "proto/net/tls.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <string_view>
#include <thread>
#include <vector>

#include "base/ranges.h"
#include "proto/net/openssl.h"

namespace gpurota::net {

struct Tls::Context {
  Owned<SSL_CTX, SSL_CTX_free> ssl;
  /// A newcomer's.
  std::string fingerprint;
};

namespace {

constexpr Seconds kConnectPatience{2.5};
/// A leader that has just started has every host's handshake to do.
constexpr Seconds kLeaderPatience{15};
constexpr long kLongestChain = 4096;

/// By Purpose, each with its length in front.
constexpr std::array<std::string_view, 2> kProtocols{"\x09gpurota/1", "\x0fgpurota-enrol/1"};

using OwnedSsl = Owned<SSL, SSL_free>;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// Why a call on `ssl` returned `returned`. Nothing if it only has to wait.
std::optional<Error> trouble_with(SSL* ssl, int returned) {
  const int os_code = errno;
  const int kind = SSL_get_error(ssl, returned);
  if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) return std::nullopt;
  const int reason = ERR_GET_REASON(ERR_peek_error());
  Error general = openssl_failure("TLS failed");
  if (const long verdict = SSL_get_verify_result(ssl); verdict != X509_V_OK) {
    return fail("its certificate is refused: {}", verdict == X509_V_ERR_APPLICATION_VERIFICATION
                                                      ? "it is not of the cluster that made the token"
                                                      : X509_verify_cert_error_string(verdict));
  }
  if (reason == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED)
    return fail("this host's certificate has expired; enrol it again with `gpurota cluster join`");
  if (kind == SSL_ERROR_SSL) return general;
  if (kind == SSL_ERROR_SYSCALL && os_code != 0)
    return Error{"the connection failed: " + std::generic_category().message(os_code), os_code};
  return Error{"the connection was closed", ECONNRESET};
}

class TlsTransport final : public proto::Transport {
 public:
  TlsTransport(Fd socket, OwnedSsl ssl) : Transport(std::move(socket)), ssl_(std::move(ssl)) {}

  /// OpenSSL takes one record at a time from the socket, so a buffer that holds one leaves nothing unseen.
  Result<size_t> read(std::span<char> buffer) override {
    size_t got = 0;
    ERR_clear_error();
    return outcome(SSL_read_ex(ssl_.get(), buffer.data(), buffer.size(), &got), got);
  }

  Result<size_t> write(std::string_view bytes) override {
    size_t put = 0;
    ERR_clear_error();
    return outcome(SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &put), put);
  }

 private:
  Result<size_t> outcome(int returned, const size_t& moved) {
    if (returned == 1) return moved;
    if (const auto trouble = trouble_with(ssl_.get(), returned)) return *trouble;
    return size_t{0};
  }

  OwnedSsl ssl_;
};

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* length,
                    const unsigned char* offered, unsigned offered_length, void* /*data*/) {
  for (std::string_view rest(reinterpret_cast<const char*>(offered), offered_length); !rest.empty();) {
    const std::string_view offer = rest.substr(0, 1 + size_t{*bytes_of(rest)});
    rest.remove_prefix(offer.size());
    if (!contains(kProtocols, offer)) continue;
    *chosen = bytes_of(offer) + 1;
    *length = *bytes_of(offer);
    return SSL_TLSEXT_ERR_OK;
  }
  return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/// Trusts the certificate with the pinned fingerprint, if the leader sent it, and then verifies as usual.
int verify_pinned(X509_STORE_CTX* verification, void* context) {
  const std::string& fingerprint = static_cast<const Tls::Context*>(context)->fingerprint;
  const STACK_OF(X509)* sent = X509_STORE_CTX_get0_untrusted(verification);
  for (int i = 0; i < sk_X509_num(sent); ++i) {
    if (facts_of(sk_X509_value(sent, i)).fingerprint != fingerprint) continue;
    X509_STORE_add_cert(X509_STORE_CTX_get0_store(verification), sk_X509_value(sent, i));
    return X509_verify_cert(verification);
  }
  X509_STORE_CTX_set_error(verification, X509_V_ERR_APPLICATION_VERIFICATION);
  return 0;
}

Result<std::shared_ptr<Tls::Context>> new_context(const SSL_METHOD* method, const Identity* identity) {
  auto context = std::make_shared<Tls::Context>();
  context->ssl.reset(SSL_CTX_new(method));
  SSL_CTX* ssl = context->ssl.get();
  if (ssl == nullptr || SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) != 1)
    return openssl_failure("cannot set up TLS");
  SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_max_cert_list(ssl, kLongestChain);
  // No session is resumed, so every connection shows a certificate. Frames reveal a truncation by themselves.
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(ssl, 0);
  SSL_CTX_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                            SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  // Or a peer that kept sending records with no data would keep one read from ever returning.
  SSL_CTX_clear_mode(ssl, SSL_MODE_AUTO_RETRY);
  if (identity == nullptr) return context;
  const OwnedKey key = TRY(parse_key(identity->key));
  const OwnedCertificate certificate = TRY(parse_certificate(identity->certificate));
  const OwnedCertificate authority = TRY(parse_certificate(identity->authority));
  if (SSL_CTX_use_certificate(ssl, certificate.get()) != 1 || SSL_CTX_use_PrivateKey(ssl, key.get()) != 1 ||
      X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), authority.get()) != 1) {
    return openssl_failure("cannot use the certificate");
  }
  return context;
}

/// A name being looked up. The thread may outlive whoever asked, and the loop too.
struct PendingLookUp {
  Fd event{::eventfd(0, EFD_CLOEXEC)};
  Result<std::vector<Endpoint>> found = std::vector<Endpoint>();
  std::atomic<bool> done = false;
};

/// The way from an address or an accepted socket to a Session.
class Opening {
 public:
  Opening(EventLoop& loop, std::shared_ptr<Tls::Context> context, OnSession done)
      : loop_(loop), context_(std::move(context)), done_(std::move(done)) {}

  void accept(Fd socket, Seconds patience) {
    socket_ = std::move(socket);
    begin_handshake(patience);
  }

  void dial(const Address& address, Purpose purpose) {
    dialled_for_ = purpose;
    if (const auto numeric = resolve(address, LookUp::kNever)) return connect_to(*numeric);
    const auto pending = std::make_shared<PendingLookUp>();
    await(loop_.on_readable(pending->event.get(), [this, pending] {
      if (!pending->done) return;
      pending->found ? connect_to(*pending->found) : give_up(pending->found.error());
    }));
    if (!waiting_) return;
    std::thread([pending, address] {
      pending->found = resolve(address, LookUp::kAllowed);
      pending->done = true;
      ::eventfd_write(pending->event.get(), 1);
    }).detach();
  }

 private:
  void connect_to(const std::vector<Endpoint>& endpoints) {
    untried_.assign(endpoints.rbegin(), endpoints.rend());
    connect_next(fail("it has no address"));
  }

  void connect_next(Error failure) {
    while (!untried_.empty()) {
      auto socket = begin_connect(untried_.back());
      untried_.pop_back();
      if (!socket) {
        failure = socket.error();
        continue;
      }
      socket_ = *std::move(socket);
      deadline_ = loop_.after(kConnectPatience, [this] { connect_next({"it does not answer", ETIMEDOUT}); });
      return await(loop_.on_writable(socket_.get(), [this] {
        const Result<> connected = connect_result(socket_.get());
        connected ? begin_handshake(kLeaderPatience) : connect_next(connected.error());
      }));
    }
    give_up(failure);
  }

  void begin_handshake(Seconds patience) {
    const int on = 1;
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
    deadline_ = loop_.after(patience, [this, patience] {
      give_up({"the TLS handshake took more than " + format_duration(patience), ETIMEDOUT});
    });
    if (dialled_for_) return shake_hands();
    // A peer that says nothing costs no more than its socket.
    await(loop_.on_readable(socket_.get(), [this] { shake_hands(); }));
  }

  bool prepare() {
    ssl_.reset(SSL_new(context_->ssl.get()));
    if (!ssl_ || SSL_set_fd(ssl_.get(), socket_.get()) != 1) return false;
    if (!dialled_for_) return true;
    const std::string_view protocol = kProtocols.at(static_cast<size_t>(*dialled_for_));
    return SSL_set_alpn_protos(ssl_.get(), bytes_of(protocol), protocol.size()) == 0;
  }

  void shake_hands() {
    ERR_clear_error();
    if (!ssl_ && !prepare()) return give_up(openssl_failure("cannot set up TLS"));
    const int returned = dialled_for_ ? SSL_connect(ssl_.get()) : SSL_accept(ssl_.get());
    if (returned == 1) return succeed();
    if (const auto trouble = trouble_with(ssl_.get(), returned)) return give_up(*trouble);
    const auto again = [this] { shake_hands(); };
    await(SSL_want_write(ssl_.get()) ? loop_.on_writable(socket_.get(), again)
                                     : loop_.on_readable(socket_.get(), again));
  }

  void succeed() {
    const unsigned char* name = nullptr;
    unsigned length = 0;
    SSL_get0_alpn_selected(ssl_.get(), &name, &length);
    Session session;
    if (kProtocols[1].substr(1) == std::string_view(reinterpret_cast<const char*>(name), length))
      session.purpose = Purpose::kEnrolment;
    if (X509* peer = SSL_get0_peer_certificate(ssl_.get())) session.peer = facts_of(peer);
    if (const STACK_OF(X509)* chain = SSL_get0_verified_chain(ssl_.get()); dialled_for_ && chain != nullptr)
      session.authority = pem_of(sk_X509_value(chain, sk_X509_num(chain) - 1));
    session.transport = std::make_unique<TlsTransport>(std::move(socket_), std::move(ssl_));
    finish(std::move(session));
  }

  void await(Subscription watch) {
    waiting_ = std::move(watch);
    if (!waiting_) give_up(fail("out of file descriptors"));
  }

  /// From a timer, so that it may be called while the subscription is still being made.
  void give_up(const Error& why) {
    deadline_ = loop_.after({}, [this, why] { finish(why); });
    waiting_.reset();
    socket_.reset();
  }

  /// The callback may destroy this.
  void finish(Result<Session> outcome) {
    waiting_.reset();
    deadline_.reset();
    const OnSession done = std::move(done_);
    done(std::move(outcome));
  }

  EventLoop& loop_;
  std::shared_ptr<Tls::Context> context_;
  OnSession done_;
  /// Absent on the leader's side.
  std::optional<Purpose> dialled_for_;
  /// The next one is last.
  std::vector<Endpoint> untried_;
  Fd socket_;
  OwnedSsl ssl_;
  Subscription waiting_;
  Subscription deadline_;
};

}  // namespace

Result<Tls> Tls::for_leader(const Identity& identity) {
  auto context = TRY(new_context(TLS_server_method(), &identity));
  // A newcomer has only the authority's fingerprint.
  if (SSL_CTX_add1_chain_cert(context->ssl.get(), TRY(parse_certificate(identity.authority)).get()) != 1)
    return openssl_failure("cannot use the certificate");
  SSL_CTX_set_alpn_select_cb(context->ssl.get(), choose_protocol, nullptr);
  return Tls(std::move(context));
}

Result<Tls> Tls::for_host(const Identity& identity) {
  return Tls(TRY(new_context(TLS_client_method(), &identity)));
}

Result<Tls> Tls::for_newcomer(const std::string& fingerprint) {
  auto context = TRY(new_context(TLS_client_method(), nullptr));
  context->fingerprint = fingerprint;
  SSL_CTX_set_cert_verify_callback(context->ssl.get(), verify_pinned, context.get());
  return Tls(std::move(context));
}

Subscription Tls::accept(EventLoop& loop, Fd socket, Seconds patience, OnSession done) const {
  const auto opening = std::make_shared<Opening>(loop, context_, std::move(done));
  opening->accept(std::move(socket), patience);
  return opening;
}

Subscription Tls::dial(EventLoop& loop, const Address& address, Purpose purpose, OnSession done) const {
  const auto opening = std::make_shared<Opening>(loop, context_, std::move(done));
  opening->dial(address, purpose);
  return opening;
}

}  // namespace gpurota::net
