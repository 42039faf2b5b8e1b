#include "scheduler/leader/server.h"

#include "base/log.h"

namespace gpurota::leader {
namespace {

constexpr Seconds kReopenAfter{1};

}  // namespace

Moment read_clocks() { return {monotonic_now(), unix_now()}; }

Server::Server(EventLoop& loop, Service service, ServiceOptions options, Fd listening)
    : loop_(loop),
      options_(std::move(options)),
      service_(std::move(service)),
      listener_(loop, std::move(listening), [this](Fd socket) { accept(std::move(socket)); }) {
  flush_soon();
}

void Server::save() {
  if (!service_) return;
  service_->save_progress(read_clocks());
  flush();
}

void Server::accept(Fd socket) {
  if (!service_) return;
  const ConnectionId id = ++last_connection_;
  connections_[id] =
      proto::Connection::start(loop_, std::move(socket),
                               {.on_frame = [this, id](const std::string& payload) { receive(id, payload); },
                                .on_closed =
                                    [this, id](const Error& why) {
                                      log::debug("connection {}: {}", id, why.message);
                                      drop(id);
                                    }});
}

void Server::receive(ConnectionId id, const std::string& payload) {
  const auto message = proto::parse_message<proto::AgentMessage>(payload);
  if (!message) {
    log::warn("connection {} is closed: {}", id, message.error().message);
    return drop(id);
  }
  service_->receive(id, *message, read_clocks());
  flush_soon();
}

void Server::drop(ConnectionId id) {
  if (connections_.erase(id) == 0) return;
  service_->disconnected(id, read_clocks());
  flush_soon();
}

// Whatever else is ready on the loop goes first, and so shares the commit.
void Server::flush_soon() {
  if (std::exchange(flush_is_due_, true)) return;
  timer_ = loop_.after({}, [this] { flush(); });
}

void Server::flush() {
  flush_is_due_ = false;
  const Moment now = read_clocks();
  const Output output = service_->flush(now);
  for (const auto& [id, message] : output.messages) {
    if (const auto found = connections_.find(id); found != connections_.end()) found->second->send(message);
  }
  for (const ConnectionId id : output.closes) connections_.erase(id);
  if (!output.failure) {
    timer_ = loop_.after(now.steady + output.wait - monotonic_now(), [this] { flush(); });
    return;
  }
  log::error("{}; starting again from what it holds", output.failure->message);
  connections_.clear();
  service_.reset();
  timer_ = loop_.after(kReopenAfter, [this] { reopen(); });
}

void Server::reopen() {
  auto service = Service::open(options_, read_clocks());
  if (service) {
    service_ = *std::move(service);
    return flush_soon();
  }
  log::error("{}", service.error().message);
  timer_ = loop_.after(kReopenAfter, [this] { reopen(); });
}

}  // namespace gpurota::leader
