#include "agent/gate.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "base/files.h"
#include "proto/control_page.h"

namespace gpurota {
namespace {

using control::Page;
using control::Slot;

constexpr mode_t kMode = 0600;
/// A process that dies does not say so, and is noticed this much later.
constexpr std::chrono::microseconds kLookAgain{10000};

/// A copy of the page. What was cut off reads as zeros.
Result<std::unique_ptr<Page>> read_page(int file) {
  auto page = std::make_unique<Page>();
  if (pread(file, page.get(), sizeof(Page), 0) < 0) return fail_errno("cannot read the control page");
  return page;
}

template <class T>
Result<> write_at(int file, size_t offset, const T& value) {
  errno = ENOSPC;  // The meaning of a short write.
  if (pwrite(file, &value, sizeof value, static_cast<off_t>(offset)) != sizeof value) {
    return fail_errno("cannot write the control page");
  }
  return {};
}

bool is_intact(const control::Header& header) {
  return header.magic == control::kMagic && header.version == control::kVersion;
}

bool is_garbage(const Slot& slot) {
  constexpr uint32_t kPidLimit = 1 << 22;
  return (slot.owner & FUTEX_TID_MASK) > kPidLimit || static_cast<uint32_t>(slot.pid) > kPidLimit;
}

Result<> restore_size_and_mode(int file) {
  struct stat status {};
  if (fstat(file, &status) != 0 || (status.st_size != sizeof(Page) && ftruncate(file, sizeof(Page)) != 0) ||
      ((status.st_mode & ALLPERMS) != kMode && fchmod(file, kMode) != 0)) {
    return fail_errno("cannot repair the control page");
  }
  return {};
}

/// A process whose slot was overwritten takes a free one when it is next woken.
Result<> free_garbage_slots(int file, const Page& page) {
  for (size_t index = 0; index < std::size(page.slots); ++index) {
    if (is_garbage(page.slots[index]))
      TRY(write_at(file, offsetof(Page, slots) + index * sizeof(Slot), Slot{}));
  }
  return {};
}

std::optional<pid_t> first_busy(const Page& page, const std::vector<pid_t>& live_pids) {
  for (const Slot& slot : page.slots) {
    if (control::is_taken(slot.owner) && slot.drained != page.header.gate &&
        std::find(live_pids.begin(), live_pids.end(), slot.pid) != live_pids.end()) {
      return slot.pid;
    }
  }
  return std::nullopt;
}

}  // namespace

void Gate::Unmap::operator()(const Page* page) const { munmap(const_cast<Page*>(page), sizeof(Page)); }

Result<Gate> Gate::from_file(Fd file) {
  void* mapping = mmap(nullptr, sizeof(Page), PROT_READ, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return fail_errno("cannot map the control page");
  return Gate(std::move(file), static_cast<const Page*>(mapping));
}

Result<Gate> Gate::create(const std::string& path, uid_t uid, gid_t gid) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) return fail_errno("cannot replace {}", path);
  Fd file = TRY(open_file(path, O_RDWR | O_CREAT | O_EXCL, kMode));
  // Writing all of it takes its memory now: a job that fills its tmpfs must not fault on the page later.
  const auto page = std::make_unique<Page>();
  page->header = {.magic = control::kMagic, .version = control::kVersion};
  TRY(write_at(file.get(), 0, *page));
  TRY(restore_size_and_mode(file.get()));
  if (fchown(file.get(), uid, gid) != 0) return fail_errno("cannot give {} to uid {}", path, uid);
  return from_file(std::move(file));
}

Result<Gate> Gate::attach(const std::string& path) {
  Fd file = TRY(open_file(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return fail_errno("cannot examine {}", path);
  if (!S_ISREG(status.st_mode)) return fail("{} is not a control page: it is not a regular file", path);
  const control::Header header = TRY(read_page(file.get()))->header;
  if (header.magic == control::kMagic && header.version > control::kVersion) {
    return Error{
        fmt::format("the control page {} has version {}, and this agent knows only {}; upgrade gpurota", path,
                    header.version, control::kVersion),
        EPROTO};
  }
  return from_file(std::move(file));
}

Result<> Gate::open() { return set(true); }
Result<> Gate::close() { return set(false); }

Result<> Gate::set(bool opened) {
  TRY(restore_size_and_mode(file_.get()));
  const auto page = TRY(read_page(file_.get()));
  TRY(free_garbage_slots(file_.get(), *page));
  const uint32_t gate = page->header.gate + (control::is_open(page->header.gate) == opened ? 0 : 1);
  TRY(write_at(file_.get(), 0,
               control::Header{.magic = control::kMagic,
                               .version = control::kVersion,
                               .gate = gate,
                               .memory_limit = is_intact(page->header) ? page->header.memory_limit : 0}));
  control::wake_all(&futexes_->header.gate);
  return {};
}

Result<> Gate::set_memory_limit(Bytes limit) {
  return write_at(file_.get(), offsetof(Page, header.memory_limit), limit.count);
}

Result<uint64_t> Gate::unknown_calls() const {
  const auto page = TRY(read_page(file_.get()));
  uint64_t count = 0;
  for (const Slot& slot : page->slots) count += control::is_taken(slot.owner) ? slot.unknown_calls : 0;
  return count;
}

Result<pid_t> Gate::user_of_managed_memory() const {
  const auto page = TRY(read_page(file_.get()));
  for (const Slot& slot : page->slots) {
    if (control::is_taken(slot.owner) && slot.managed_memory != 0) return slot.pid;
  }
  return 0;
}

Result<> Gate::wait_drained(const std::vector<pid_t>& live_pids, Seconds timeout) {
  const Seconds deadline = monotonic_now() + timeout;
  for (;;) {
    const auto page = TRY(read_page(file_.get()));
    if (!is_intact(page->header)) return fail("the job has overwritten its control page");
    if (control::is_open(page->header.gate)) return fail("the gate is open, so the job's GPU work goes on");
    const std::optional<pid_t> busy = first_busy(*page, live_pids);
    if (!busy) return {};
    if (monotonic_now() >= deadline) {
      return Error{
          fmt::format("pid {} did not finish its GPU work within {}", *busy, format_duration(timeout)),
          ETIMEDOUT};
    }
    if (control::wait_for_change(&futexes_->reports.count, page->reports.count, kLookAgain.count()) != 0 &&
        errno == EFAULT) {
      std::this_thread::sleep_for(kLookAgain);
    }
  }
}

}  // namespace gpurota
