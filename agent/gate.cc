#include "agent/gate.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "base/files.h"
#include "base/ranges.h"
#include "base/text.h"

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

/// The start of the page, which is quick to read and holds all the slots of most jobs.
struct Front {
  control::Header header;
  control::Reports reports;
  uint32_t spare[32];
  Slot slots[20];
};

static_assert(offsetof(Front, slots) == offsetof(Page, slots));

/// Reads `front` and shows `visit(index, slot)` each slot that is taken. False if the page has been cut
/// short.
template <class Visit>
bool read_slots(int file, Front& front, Visit visit) {
  if (pread(file, &front, sizeof front, 0) != sizeof front) return false;
  const auto show = [&](const auto& slots) {
    for (size_t index = 0; index < std::size(slots); ++index) {
      if (control::is_taken(slots[index].owner)) visit(index, slots[index]);
    }
    return true;
  };
  if (front.reports.slots_used <= std::size(front.slots)) return show(front.slots);
  const auto page = read_page(file);
  return page && show((*page)->slots);
}

void await_change(const uint32_t* word, uint32_t seen, Seconds timeout) {
  const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(timeout);
  if (control::wait_for_change(word, seen, microseconds.count()) != 0 && errno == EFAULT)
    std::this_thread::sleep_for(kLookAgain);
}

control::Header header_for(const Gate::Orders& orders, uint32_t gate) {
  return {.magic = control::kMagic,
          .version = control::kVersion,
          .gate = (gate & ~control::kGateFlags) | orders.flags,
          .memory_limit = orders.memory_limit.count,
          .queue_microseconds = static_cast<uint32_t>(orders.queue.count()),
          .idle_microseconds = static_cast<uint32_t>(orders.idle.count())};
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
    if (control::is_taken(slot.owner) && slot.drained != page.header.gate && contains(live_pids, slot.pid)) {
      return slot.pid;
    }
  }
  return std::nullopt;
}

/// A process with nothing queued and a call at the gate may be what the others' work is waiting for.
bool has_drained_waiter(const Page& page) {
  return std::any_of(std::begin(page.slots), std::end(page.slots), [&](const Slot& slot) {
    return control::is_taken(slot.owner) && slot.drained == page.header.gate &&
           slot.demand >= control::kOneWaiter;
  });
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
  const control::Header header = TRY(read_page(file_.get()))->header;
  return mend({.flags = opened ? control::kOpen : 0,
               .memory_limit = Bytes{is_intact(header) ? header.memory_limit : 0}});
}

Result<> Gate::set_memory_limit(Bytes limit) {
  return write_at(file_.get(), offsetof(Page, header.memory_limit), limit.count);
}

Result<> Gate::write_header(const control::Header& header) {
  written_ = header;
  TRY(write_at(file_.get(), 0, header));
  control::wake_all(&futexes_->header.gate);
  return {};
}

Result<> Gate::mend(const Orders& orders) {
  TRY(restore_size_and_mode(file_.get()));
  const auto page = TRY(read_page(file_.get()));
  TRY(free_garbage_slots(file_.get(), *page));
  const uint32_t gate = is_intact(page->header) || !written_ ? page->header.gate : written_->gate;
  control::Header header = header_for(orders, gate);
  if (header != page->header) header.gate = control::next_gate(gate, orders.flags);
  return write_header(header);
}

Result<> Gate::give(const Orders& orders) {
  if (!written_) return mend(orders);
  control::Header header = header_for(orders, written_->gate);
  if (header == *written_) return {};
  header.gate = control::next_gate(written_->gate, orders.flags);
  return write_header(header);
}

Result<> Gate::forget_first_kernel() {
  return write_at(file_.get(), offsetof(Page, reports.first_kernel), uint64_t{0});
}

bool Gate::was_called() const {
  uint32_t called = 0;
  return pread(file_.get(), &called, sizeof called, offsetof(Page, reports.called)) > 0 && called != 0;
}

Result<> Gate::forget_calls() { return write_at(file_.get(), offsetof(Page, reports.called), uint32_t{0}); }

Gate::Report Gate::report() const {
  Front front{};
  Report report{.drained = true};
  const bool whole = read_slots(file_.get(), front, [&](size_t, const Slot& slot) {
    report.damaged |= is_garbage(slot);
    report.drained &= slot.drained == front.header.gate;
    report.waiting |= slot.demand >= control::kOneWaiter;
    report.working |= (slot.demand & control::kWorking) != 0;
    report.allocating |= slot.allocating != 0;
  });
  report.count = front.reports.count;
  report.open = control::is_open(front.header.gate);
  report.damaged |= !whole || !is_intact(front.header) || (written_ && front.header != *written_);
  report.drained &= whole && !report.open;
  report.busy_nanoseconds = front.reports.busy_nanoseconds;
  report.first_kernel = static_cast<double>(front.reports.first_kernel) / 1e9;
  return report;
}

std::vector<Gate::Question> Gate::questions(uint32_t& count) const {
  Front front{};
  std::vector<Question> open;
  read_slots(file_.get(), front, [&](size_t index, const Slot& slot) {
    if (slot.asked != slot.answered) open.push_back({index, slot.asked, slot.pid, slot.asked_gpu});
  });
  count = front.reports.questions;
  return open;
}

void Gate::answer(const Question& question, Bytes measured) const {
  const size_t slot = offsetof(Page, slots) + question.slot * sizeof(Slot);
  if (write_at(file_.get(), slot + offsetof(Slot, measured_bytes), measured.count) &&
      write_at(file_.get(), slot + offsetof(Slot, answered), question.number)) {
    control::wake_all(&futexes_->slots[question.slot].answered);
  }
}

bool Gate::is_mapped_by(pid_t pid) const {
  // A line of maps is: addresses, permissions, offset, device, inode and path. This process's own line gives
  // the device and the inode in the same terms, which stat does not on every file system.
  const auto find_line = [](const std::string& maps, const auto& matches) {
    const std::string text = read_file(maps).value_or("");
    for (const std::string_view line : split(text, "\n")) {
      const auto fields = split(line, " ");
      if (fields.size() < 5) continue;
      std::string file = fmt::format("{} {}", fields[3], fields[4]);
      if (matches(fields[0], file)) return file;
    }
    return std::string();
  };
  const std::string start = fmt::format("{:08x}-", reinterpret_cast<uintptr_t>(futexes_.get()));
  const std::string page = find_line("/proc/self/maps", [&](std::string_view range, const std::string&) {
    return range.starts_with(start);
  });
  const auto is_page = [&](std::string_view, const std::string& file) { return file == page; };
  return !find_line(fmt::format("/proc/{}/maps", pid), is_page).empty();
}

void Gate::await_report(uint32_t count, Seconds timeout) const {
  await_change(&futexes_->reports.count, count, timeout);
}

void Gate::await_question(uint32_t count, Seconds timeout) const {
  await_change(&futexes_->reports.questions, count, timeout);
}

void Gate::interrupt_waits() const {
  control::wake_all(&futexes_->reports.count);
  control::wake_all(&futexes_->reports.questions);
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
    await_report(page->reports.count, kLookAgain);
  }
}

Result<> Gate::pause(const std::vector<pid_t>& live_pids, Seconds timeout) {
  const Seconds deadline = monotonic_now() + timeout;
  // Each opening lets more work in, so the attempts grow until one outlasts the job's longest queue.
  for (Seconds patience{0.25};; patience *= 1.5) {
    TRY(close());
    const bool last = monotonic_now() + 3 * patience >= deadline;
    Result<> drained =
        wait_drained(live_pids, last ? std::max(deadline - monotonic_now(), Seconds{}) : patience);
    if (drained || last || drained.error().os_code != ETIMEDOUT) return drained;
    if (!has_drained_waiter(*TRY(read_page(file_.get())))) continue;
    TRY(open());
    std::this_thread::sleep_for(patience / 16);
  }
}

}  // namespace gpurota
