// Stands in for base/: clocks, threads, the event loop, the log and files.

#include <fcntl.h>

#include "agent/boot.h"
#include "base/event_loop.h"
#include "base/files.h"
#include "base/log.h"
#include "base/process.h"
#include "base/threads.h"
#include "tests/simulation/stand_ins/kernel.h"
#include "tests/simulation/world/world.h"

namespace gpurota {

using simulation::Actor;
using simulation::Disk;
using simulation::here;
using simulation::world;

double unix_now() { return here().wall_clock(); }

Seconds monotonic_now() { return Seconds(here().steady_clock()); }

Seconds agent::time_since_boot() { return monotonic_now(); }

const std::string& agent::boot_id() { return here().boot_id; }

void log::write(Level /*level*/, std::string_view line) { simulation::trace("> {}", line); }

void run_detached(std::function<void()> work) {
  world().timeline.start_thread(world().random.between(0, 0.001), *world().timeline.current(),
                                std::move(work));
}

void sleep_for(Seconds delay) { world().timeline.sleep(delay.count()); }

bool wait_until(const std::function<bool()>& condition, Seconds timeout) {
  const Seconds deadline = monotonic_now() + timeout;
  for (Seconds pause(0.002); !condition(); pause = std::min(3 * pause, Seconds(0.2))) {
    if (monotonic_now() >= deadline) return false;
    sleep_for(pause);
  }
  return true;
}

struct EventLoop::Context {
  Actor* actor = world().timeline.current();
};

namespace {

/// Calls the callback if its subscription is still held.
std::function<void()> while_held(const std::shared_ptr<EventLoop::Callback>& callback) {
  return [weak = std::weak_ptr(callback)] {
    if (const auto held = weak.lock()) (*held)();
  };
}

}  // namespace

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::stop() { world().timeline.kill(*context_->actor); }

void EventLoop::post(Callback callback) { world().timeline.after(0, context_->actor, std::move(callback)); }

Subscription EventLoop::after(Seconds delay, Callback callback) {
  const auto held = std::make_shared<Callback>(std::move(callback));
  const double lateness = world().random.between(1e-6, 1e-3);
  world().timeline.after(std::max(delay.count(), 0.0) + lateness, context_->actor, while_held(held));
  return held;
}

/// Only for the end of a process.
Subscription EventLoop::on_readable(int fd, Callback callback) {
  const auto held = std::make_shared<Callback>(std::move(callback));
  here().copy_with(-fd)->when_ended(
      [actor = context_->actor, call = while_held(held)] { world().timeline.after(0, actor, call); });
  return held;
}

namespace {

Error failure(int code, const std::string& path) {
  return {fmt::format("{}: {}", path, std::generic_category().message(code)), code};
}

/// A process can die on either side of a change.
Result<> change(const std::string& path, const std::function<void(Disk&)>& make) {
  here().act();
  if (here().disk.find(parent_of(path)) == nullptr) return failure(ENOENT, path);
  if (here().disk.full > 0) {
    simulation::reach("a write found the disk full");
    return failure(ENOSPC, path);
  }
  make(here().disk);
  here().act();
  return {};
}

}  // namespace

/// Its descriptors are negative, so the kernel is never asked to close one.
Result<Fd> open_file(const std::string& path, int flags, mode_t /*mode*/) {
  const bool exists = path_exists(path);
  if (exists && (flags & O_EXCL) != 0) return failure(EEXIST, path);
  if (!exists && (flags & O_CREAT) == 0) return failure(ENOENT, path);
  if (!exists) TRY(change(path, [&](Disk& disk) { disk.put(path, {.modified = unix_now()}); }));
  world().open_files.push_back(path);
  return Fd(-static_cast<int>(world().open_files.size()));
}

/// Each file that is written this way is written whole, and in room that it already has.
Result<> write_all(int fd, std::string_view data) {
  here().disk.put(world().open_files.at(-fd - 1), {.data = std::string(data), .modified = unix_now()});
  return {};
}

Result<> reserve_room(int fd, off_t /*bytes*/) {
  return change(world().open_files.at(-fd - 1), [](Disk& /*disk*/) {});
}

Result<std::string> read_file(const std::string& path, size_t /*limit*/) {
  if (const Disk::Node* node = here().disk.find(path)) return node->data;
  if (auto text = simulation::read_kernel_file(path)) return *std::move(text);
  return Error{"there is no " + path, ENOENT};
}

Result<> replace_file(const std::string& path, std::string_view data, mode_t /*mode*/) {
  return change(path, [&](Disk& disk) {
    disk.put(path, {.data = std::string(data), .modified = unix_now()});
    disk.sync();
  });
}

Result<> rename_path(const std::string& from, const std::string& to) {
  if (!path_exists(from)) return failure(ENOENT, from);
  here().disk.rename(from, to);
  return {};
}

Result<> sync_path(const std::string& /*path*/) {
  here().disk.sync();
  return {};
}

Result<> make_directories(const std::string& path, mode_t mode) {
  if (path_exists(path)) return {};
  if (path == "/") {
    here().disk.put(path, {.is_directory = true});
    return {};
  }
  TRY(make_directories(parent_of(path), mode));
  return change(path, [&](Disk& disk) { disk.put(path, {.is_directory = true}); });
}

Result<> remove_tree(const std::string& path) {
  if (!path_exists(path)) return {};
  here().disk.remove(path);
  here().act();
  return {};
}

Result<std::vector<std::string>> list_directory(const std::string& path) {
  if (!path_exists(path)) return failure(ENOENT, path);
  return here().disk.list(path);
}

bool path_exists(const std::string& path) { return here().disk.find(path) != nullptr; }

Result<double> modified_at(const std::string& path) {
  if (!path_exists(path)) return failure(ENOENT, path);
  return here().disk.find(path)->modified;
}

Result<size_t> free_bytes(const std::string& /*path*/) {
  return here().disk.full + here().disk.full_for_images > 0 ? 0 : gibibytes(1000).count;
}

}  // namespace gpurota
