#include "agent/slicing/slicer.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>

#include "agent/slicing/listener.h"
#include "agent/slicing/memory_gauge.h"
#include "agent/slicing/turns.h"
#include "base/process.h"

namespace gpurota::agent {
namespace {

using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;
using Phase = Turns::Phase;

/// What a serve job may have to wait for, beside one kernel.
constexpr std::chrono::microseconds kQueueBesideServe = 2ms;
/// Long enough to span the gap between one step's wait and the next step's launch.
constexpr std::chrono::microseconds kBatchIdle = 1ms;
constexpr std::chrono::microseconds kServeIdle = 200us;
constexpr Seconds kLongestQueue{0.1};
constexpr Seconds kAllocationLimit{5};
constexpr Seconds kListenAgain{1};
/// For a Listener. A turn takes three reports.
constexpr int kMostReports = 100;
constexpr int kMostQuestions = 2;

bool overlap(const std::vector<std::string>& some, const std::vector<std::string>& others) {
  return std::find_first_of(some.begin(), some.end(), others.begin(), others.end()) != some.end();
}

struct Job {
  Seat seat;
  std::shared_ptr<Gate> gate;
  /// Unseated: its page is read until it has drained, and no longer written.
  bool leaving = false;
  Gate::Orders orders;
  Gate::Report report;
  Seconds seated_at{};
  double seated_unix = 0;
  Seconds busy{};
  std::optional<Seconds> first_kernel;
  std::unique_ptr<Listener> reports;
  std::unique_ptr<Listener> questions;
};

}  // namespace

class Slicer::Table {
 public:
  explicit Table(SlicerSettings settings)
      : settings_(settings), turns_(settings), timer_([this] { keep_time(); }) {}

  ~Table() {
    {
      const Lock lock(mutex_);
      ending_ = true;
      for (auto& [id, job] : jobs_) silence(job);
    }
    reschedule_.notify_one();
    timer_.join();
    retired_.clear();
  }

  Result<> seat(const Seat& seat, Gate gate) {
    const Lock lock(mutex_);
    const auto old = jobs_.find(seat.job);
    const bool is_new = old == jobs_.end() || old->second.leaving;
    if (!is_new && old->second.seat.shared != seat.shared)
      return fail("job {} cannot begin or cease to share its GPUs while it is seated", seat.job);
    if (is_new) TRY(gate.forget_first_kernel());
    Job& job = jobs_[seat.job];
    silence(job);
    const Gate::Report found = gate.report();
    const Seconds now = monotonic_now();
    if (is_new) job = {.report = found, .seated_at = now, .seated_unix = unix_now()};
    job.seat = seat;
    job.gate = std::make_shared<Gate>(std::move(gate));
    if (seat.shared) {
      const Phase closed = found.drained ? Phase::kOut : Phase::kDraining;
      turns_.seat(now, seat, found.open ? Phase::kOpen : closed);
    } else {
      turns_.vacate(now, seat.job);
    }
    job.orders = orders_for(job);
    Result<> mended = job.gate->mend(job.orders);
    if (!mended) {
      leave(job);
    } else if (seat.memory_limit.count != 0) {
      job.questions = std::make_unique<Listener>(
          job.gate, kMostQuestions,
          [this, page = job.gate, gpus = seat.gpus] { gauge_.answer_and_wait(*page, gpus); });
    }
    review();
    return mended;
  }

  std::optional<SliceFigures> unseat(uint64_t id) {
    const Lock lock(mutex_);
    std::optional<SliceFigures> last = figures_of(id);
    if (!last) return last;
    leave(jobs_.at(id));
    review();
    return last;
  }

  void vacated(uint64_t id) {
    const Lock lock(mutex_);
    turns_.vacate(monotonic_now(), id);
    review();
  }

  std::optional<SliceFigures> figures(uint64_t id) {
    const Lock lock(mutex_);
    return figures_of(id);
  }

  Hold hold_allocations(const std::vector<std::string>& gpus) {
    Lock lock(mutex_);
    const auto entry = held_gpus_.insert(held_gpus_.end(), gpus);
    review();
    lock.unlock();
    wait_until([&] { return !is_anyone_allocating(gpus); }, kAllocationLimit);
    return hold([this, entry] { held_gpus_.erase(entry); });
  }

  Hold hold_turns() {
    const Lock lock(mutex_);
    ++turn_holds_;
    return hold([this] { --turn_holds_; });
  }

 private:
  template <class Release>
  Hold hold(Release release) {
    return {this, [this, release](void*) {
              const Lock lock(mutex_);
              release();
              review();
            }};
  }

  bool is_anyone_allocating(const std::vector<std::string>& gpus) {
    const Lock lock(mutex_);
    return std::any_of(jobs_.begin(), jobs_.end(), [&](const auto& entry) {
      const Job& job = entry.second;
      return overlap(job.seat.gpus, gpus) && job.gate->report().allocating;
    });
  }

  std::optional<SliceFigures> figures_of(uint64_t id) {
    const auto found = jobs_.find(id);
    if (found == jobs_.end() || found->second.leaving) return std::nullopt;
    Job& job = found->second;
    observe(job);
    act();
    const Turns::Tenant* tenant = turns_.find(id);
    if (tenant == nullptr)
      return SliceFigures{.sliced = monotonic_now() - job.seated_at, .first_kernel = job.first_kernel};
    return SliceFigures{tenant->sliced, tenant->timed, std::min(job.busy, tenant->timed), job.first_kernel,
                        tenant->offence()};
  }

  void leave(Job& job) {
    // A page that cannot be written has been damaged by its job, and whoever works it next finds that out.
    (void)job.gate->mend({.memory_limit = job.seat.memory_limit});
    job.leaving = true;
    retire(job.questions);
    turns_.unseat(monotonic_now(), job.seat.job);
  }

  /// A listener may be waiting for the mutex, so it cannot be joined here.
  void retire(std::unique_ptr<Listener>& listener) {
    if (!listener) return;
    listener->stop();
    std::erase_if(retired_, [](const auto& other) { return other->has_ended(); });
    retired_.push_back(std::move(listener));
  }

  void silence(Job& job) {
    retire(job.reports);
    retire(job.questions);
  }

  [[nodiscard]] Gate::Orders orders_for(const Job& job) const {
    Gate::Orders orders{.memory_limit = job.seat.memory_limit};
    const Turns::Tenant* tenant = turns_.find(job.seat.job);
    if (tenant == nullptr || tenant->is_open()) orders.flags |= control::kOpen;
    if (tenant != nullptr && !tenant->rivals.empty()) {
      orders.flags |= control::kSliced;
      orders.queue =
          std::chrono::ceil<std::chrono::microseconds>(std::min(settings_.slice / 10, kLongestQueue));
      if (turns_.has_serve_rival(*tenant)) orders.queue = std::min(orders.queue, kQueueBesideServe);
      orders.idle = job.seat.serve ? kServeIdle : kBatchIdle;
    }
    for (const auto& gpus : held_gpus_) {
      if (overlap(gpus, job.seat.gpus)) orders.flags |= control::kAllocationsHeld;
    }
    return orders;
  }

  void observe(Job& job) {
    const Seconds now = monotonic_now();
    const Gate::Report report = job.gate->report();
    const Gate::Report before = std::exchange(job.report, report);
    if (report.damaged && !job.leaving) {
      turns_.note_damage(now, job.seat.job);
      turns_.observe(now, job.seat.job, {});
      (void)job.gate->mend(job.orders);
      return;
    }
    turns_.observe(now, job.seat.job, {report.waiting, report.working, report.drained});
    if (report.busy_nanoseconds > before.busy_nanoseconds) {
      const auto gpus = static_cast<double>(std::max<size_t>(job.seat.gpus.size(), 1));
      job.busy +=
          Seconds(static_cast<double>(report.busy_nanoseconds - before.busy_nanoseconds) / 1e9 / gpus);
    }
    if (!job.first_kernel && report.first_kernel > 0)
      job.first_kernel =
          std::clamp(Seconds(report.first_kernel - job.seated_unix), Seconds{}, now - job.seated_at);
  }

  /// Returns whether a gate changed. Only a job that has been seen to drain makes way, so the order is free.
  bool give_orders() {
    bool changed = false;
    for (auto& [id, job] : jobs_) {
      if (job.leaving) continue;
      const Gate::Orders orders = orders_for(job);
      if (orders == std::exchange(job.orders, orders)) continue;
      (void)job.gate->give(orders);  // A failure shows as damage.
      // A job with no process in CUDA has drained already, and nothing will say so.
      if (!control::is_open(orders.flags)) observe(job);
      changed = true;
    }
    return changed;
  }

  void act() {
    if (ending_) return;
    std::optional<Seconds> again;
    // Two rounds hand a GPU over. There is a bound because a page can say something new at each reading.
    for (int round = 0; round < 3; ++round) {
      again = turns_.decide(monotonic_now(), turn_holds_ == 0);
      if (!give_orders()) break;
    }
    for (auto entry = jobs_.begin(); entry != jobs_.end();) {
      Job& job = entry->second;
      const Turns::Tenant* tenant = turns_.find(entry->first);
      (tenant != nullptr && !tenant->rivals.empty()) ? listen_to(job) : retire(job.reports);
      entry = job.leaving && tenant == nullptr ? jobs_.erase(entry) : std::next(entry);
    }
    if (again && (!next_review_ || *again < *next_review_)) {
      next_review_ = again;
      reschedule_.notify_one();
    }
  }

  void review() {
    for (auto& [id, job] : jobs_) {
      if (job.seat.shared) observe(job);
    }
    act();
  }

  void listen_to(Job& job) {
    if (job.reports) return;
    const auto round = [this, id = job.seat.job, gate = job.gate, first = true]() mutable {
      if (std::exchange(first, false)) raise_priority();
      Lock lock(mutex_);
      const auto found = jobs_.find(id);
      if (ending_ || found == jobs_.end() || found->second.gate != gate || !found->second.reports) return;
      observe(found->second);
      const uint32_t count = found->second.report.count;
      act();
      lock.unlock();
      gate->await_report(count, kListenAgain);
    };
    job.reports = std::make_unique<Listener>(job.gate, kMostReports, round);
  }

  void keep_time() {
    raise_priority();
    Lock lock(mutex_);
    while (!ending_) {
      if (!next_review_) {
        reschedule_.wait(lock);
      } else if (const Seconds left = *next_review_ - monotonic_now(); left > Seconds{}) {
        reschedule_.wait_for(lock, left);
      } else {
        next_review_.reset();
        review();
      }
    }
  }

  const SlicerSettings settings_;
  MemoryGauge gauge_;
  std::mutex mutex_;
  Turns turns_;
  std::map<uint64_t, Job> jobs_;
  std::vector<std::unique_ptr<Listener>> retired_;
  std::list<std::vector<std::string>> held_gpus_;
  int turn_holds_ = 0;
  bool ending_ = false;
  std::optional<Seconds> next_review_;
  std::condition_variable reschedule_;
  std::thread timer_;
};

Slicer::Slicer(SlicerSettings settings) : table_(std::make_unique<Table>(settings)) {}
Slicer::~Slicer() = default;

Result<> Slicer::seat(const Seat& seat, Gate gate) { return table_->seat(seat, std::move(gate)); }
std::optional<SliceFigures> Slicer::unseat(uint64_t job) { return table_->unseat(job); }
void Slicer::vacated(uint64_t job) { table_->vacated(job); }
std::optional<SliceFigures> Slicer::figures(uint64_t job) const { return table_->figures(job); }
Slicer::Hold Slicer::hold_turns() { return table_->hold_turns(); }

Slicer::Hold Slicer::hold_allocations(const std::vector<std::string>& gpus) {
  return table_->hold_allocations(gpus);
}

}  // namespace gpurota::agent
