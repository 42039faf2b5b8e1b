// The restore's half of stream.h. Each file has a thread, since CRIU's processes wait for one another, and
// one pipe that is not being read must never hold up the rest.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <list>
#include <map>
#include <mutex>
#include <semaphore>
#include <set>
#include <thread>
#include <vector>

#include "base/files.h"
#include "base/process.h"
#include "base/unix_socket.h"
#include "ckpt/image/criu_memory.h"
#include "ckpt/image/stream.h"
#include "ckpt/image/stream_protocol.h"
#include "proto/framing.h"

namespace gpurota::ckpt::image {

namespace {

/// How many files may have a wide window at once. The others try again after each stretch.
constexpr ptrdiff_t kWideLanes = 4;
constexpr uint64_t kNarrowStretch = 4 * kBlockPages;
constexpr std::string_view kGateOpen = "sound";

std::string gate_path(const std::string& directory) { return directory + "/gate.sock"; }

class Server {
 public:
  Server(const Reader& reader, const Observer& observer)
      : reader_(reader), observer_(observer), total_{stream_bytes(reader.catalog())} {}
  Server(const Server&) = delete;
  ~Server() { stopping_ = true; }

  Result<> run(RestoreSockets sockets, int criu) {
    Fd socket;
    for (;;) {
      TRY(report());
      feeds_.remove_if([](const Feed& feed) { return feed.ended.load(); });
      std::array<pollfd, 4> watched{{{.fd = socket.get(), .events = POLLIN},
                                     {.fd = sockets.stream.get(), .events = POLLIN},
                                     {.fd = sockets.gate.get(), .events = POLLIN},
                                     {.fd = criu, .events = POLLIN}}};
      if (::poll(watched.data(), watched.size(), kTickMilliseconds) <= 0) continue;
      if (watched[3].revents != 0) return status();
      if (watched[0].revents != 0) TRY(answer(socket));
      if (watched[1].revents != 0) {
        socket.reset(::accept4(sockets.stream.get(), nullptr, nullptr, SOCK_CLOEXEC));
        sockets.stream.reset();
      }
      if (watched[2].revents != 0)
        TRY(open_gate(Fd(::accept4(sockets.gate.get(), nullptr, nullptr, SOCK_CLOEXEC))));
    }
  }

 private:
  struct Feed {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  Result<> status() {
    const std::lock_guard lock(mutex_);
    if (error_) return *error_;
    return {};
  }

  Result<> report() {
    if (observer_ && !observer_(std::min(Bytes{done_}, total_), total_)) return cancelled();
    return status();
  }

  Result<> answer(Fd& socket) {
    const auto name = TRY(receive_name(socket.get()));
    if (!name) {
      socket.reset();
      return {};
    }
    const Catalog::File* file = reader_.find(*name);
    proto::CriuStreamReply reply;
    reply.set_exists(file != nullptr);
    TRY(proto::send_message(socket.get(), reply));
    if (file == nullptr) return {};
    Fd pipe = TRY(receive_pipe(socket.get()));
    Feed& feed = feeds_.emplace_back();
    feed.thread = std::jthread([this, &feed, file, pipe = std::move(pipe)] {
      sigset_t broken;
      ::sigemptyset(&broken);
      ::sigaddset(&broken, SIGPIPE);
      ::pthread_sigmask(SIG_BLOCK, &broken, nullptr);
      const Result<> sent = send_file(*file, pipe.get());
      // Noted before the pipe closes. CRIU need not read a file to its end.
      const std::lock_guard lock(mutex_);
      if (sent) sound_.insert(file);
      if (!sent && sent.error().os_code != EPIPE && !error_) error_ = sent.error();
      feed.ended = true;
    });
    return {};
  }

  Result<> open_gate(const Fd& hook) {
    // Only so that a file whose last bytes have just gone out is not read again.
    wait_until(
        [&] { return std::ranges::all_of(feeds_, [](const Feed& feed) { return feed.ended.load(); }); },
        Seconds(2));
    for (const Catalog::File& file : reader_.catalog().files()) {
      if (const std::lock_guard lock(mutex_); sound_.contains(&file)) continue;
      TRY(reader_.stream_file(file, [&](std::string_view) { return report(); }));
    }
    TRY(status());
    return proto::send_frame(hook.get(), kGateOpen);
  }

  Result<> send_file(const Catalog::File& file, int pipe) {
    const Sink sink = [&](std::string_view bytes) {
      return push(pipe, {{const_cast<char*>(bytes.data()), bytes.size()}}, false);
    };
    if (holds_memory(file.name()) && file.size() % kPage == 0) return send_pages(file, pipe);
    if (file.name().starts_with("mm-"))
      return sink(with_reservations_unaccounted(TRY(reader_.read_whole(file.name()))));
    auto filter = TRY(ZeroFilter::create(reader_, file));
    if (!filter) return reader_.stream_file(file, sink);
    // CRIU learns from the pagemap which pages to ask for, so this is in place by then.
    std::unique_lock lock(mutex_);
    const ZeroFilter& kept = filters_.try_emplace(&filter->pages_file(), *filter).first->second;
    lock.unlock();
    return kept.stream_pagemap(sink);
  }

  Result<> send_pages(const Catalog::File& file, int pipe) {
    RecordCursor cursor(reader_, file);
    PageSource source = all_pages(cursor);
    if (const std::lock_guard lock(mutex_); filters_.contains(&file))
      source = filters_.at(&file).kept_pages([this] { done_.fetch_add(kPage, std::memory_order_relaxed); });
    for (bool more = true; more;) {
      if (file.size() > kBlock && lanes_.try_acquire()) {
        ::fcntl(pipe, F_SETPIPE_SZ, kBlock);
        Result<> sent = send_stretch(pipe, kWide, source);
        lanes_.release();
        return sent;
      }
      TRY(send_stretch(pipe, kNarrow, [&, left = kNarrowStretch]() mutable -> Result<const PageRecord*> {
        if (left-- == 0) return nullptr;
        const PageRecord* page = TRY(source());
        more = page != nullptr;
        return page;
      }));
    }
    return {};
  }

  Result<> send_stretch(int pipe, Window window, PageSource source) {
    // Lent pages must not change until CRIU has read them. If the pipe holds no more than a piece, they have
    // left it by the time that the next piece is in.
    const bool lend = static_cast<size_t>(::fcntl(pipe, F_GETPIPE_SZ)) <= window.piece_pages * kPage;
    PageLoader loader(reader_, window, std::move(source));
    for (;;) {
      const std::span<const iovec> piece = TRY(loader.next());
      if (piece.empty()) return {};
      TRY(push(pipe, {piece.begin(), piece.end()}, lend));
    }
  }

  /// With `lend` nothing is copied, so the pipe's lock is free for CRIU nearly all the time.
  Result<> push(int pipe, std::vector<iovec> parts, bool lend) {
    for (std::span<iovec> left(parts); !left.empty();) {
      if (stopping_) return cancelled();
      const ssize_t count = lend ? ::vmsplice(pipe, left.data(), left.size(), SPLICE_F_NONBLOCK)
                                 : ::writev(pipe, left.data(), static_cast<int>(left.size()));
      if (count < 0 && lend && (errno == ENOSYS || errno == EPERM)) {
        lend = false;
      } else if (count < 0 && errno == EAGAIN) {
        pollfd watched{.fd = pipe, .events = POLLOUT};
        ::poll(&watched, 1, kTickMilliseconds);
      } else if (count < 0 && errno != EINTR) {
        return fail_errno("cannot write to CRIU");
      }
      auto sent = static_cast<size_t>(std::max<ssize_t>(count, 0));
      done_ += sent;
      for (; !left.empty() && sent >= left.front().iov_len; left = left.subspan(1))
        sent -= left.front().iov_len;
      if (sent > 0)
        left.front() = {static_cast<char*>(left.front().iov_base) + sent, left.front().iov_len - sent};
    }
    return {};
  }

  const Reader& reader_;
  const Observer& observer_;
  Bytes total_;
  std::atomic<uint64_t> done_ = 0;
  std::atomic<bool> stopping_ = false;
  std::counting_semaphore<kWideLanes> lanes_{kWideLanes};

  std::mutex mutex_;
  std::optional<Error> error_;
  std::set<const Catalog::File*> sound_;
  /// By the file of pages that each applies to.
  std::map<const Catalog::File*, ZeroFilter> filters_;

  /// Last, so that they are joined first.
  std::list<Feed> feeds_;
};

}  // namespace

Result<RestoreSockets> listen_for_restore(const std::string& directory) {
  Fd stream = TRY(listen_unix(directory + "/streamer-serve.sock", 0600));
  Fd gate = TRY(listen_unix(gate_path(directory), 0600));
  return RestoreSockets{std::move(stream), std::move(gate)};
}

Result<> serve(RestoreSockets sockets, int criu, const Reader& reader, const Observer& observer) {
  return Server(reader, observer).run(std::move(sockets), criu);
}

Result<> pass_gate(const std::string& directory) {
  const auto gate = connect_unix(gate_path(directory));
  // A restore that uses no CPU time at all, and streams nothing, is taken to hang.
  while (gate && !wait_readable(gate->get(), Seconds(1))) {
  }
  if (gate && proto::receive_frame(gate->get()).value_or("") == kGateOpen) return {};
  return fail("its image was not read to the end");
}

Result<> unpack(const Reader& reader, const std::string& directory, const Observer& observer) {
  const Bytes total{stream_bytes(reader.catalog())};
  Bytes done;
  for (const Catalog::File& file : reader.catalog().files()) {
    const Fd copy =
        TRY(open_file(fmt::format("{}/{}", directory, file.name()), O_WRONLY | O_CREAT | O_TRUNC));
    TRY(reader.stream_file(file, [&](std::string_view bytes) -> Result<> {
      done += Bytes{bytes.size()};
      if (observer && !observer(done, total)) return cancelled();
      return write_all(copy.get(), bytes);
    }));
  }
  return {};
}

}  // namespace gpurota::ckpt::image
