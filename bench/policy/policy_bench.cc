// How long the policy takes to decide after one event, in a busy cluster and in one a tenth of its size.
// usage: policy_bench [EVENTS [--tenants]]
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <queue>
#include <random>
#include <unordered_map>

#include "base/text.h"
#include "scheduler/policy/policy.h"

namespace gpurota::policy {
namespace {

struct Size {
  int hosts;
  int accounts;
  int queued_jobs;
  /// Whether half the jobs of one GPU share it.
  bool tenants = false;
};
constexpr Size kFull{2048, 1000, 100000};
constexpr Size kTenth{205, 100, 10000};
constexpr Size kFullWithTenants{2048, 1000, 100000, true};
/// Long enough for windows to end, so that preemptions and reservations are part of what is measured.
constexpr Seconds kWarmUp{3600};

double milliseconds_of(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

struct Samples {
  std::vector<double> values;

  double at(double part) {
    if (values.empty()) return 0;
    std::sort(values.begin(), values.end());
    return values[static_cast<size_t>(part * static_cast<double>(values.size() - 1))];
  }
};

struct Timings {
  /// Of the event and the round that follows it.
  Samples cpu;
  Samples wall;
  /// The same with the rounds that it asked for at once.
  Samples settled_cpu;
  /// Of each round that no event caused.
  Samples other_cpu;
  int starts = 0;
  int preemptions = 0;
  Seconds simulated{};
  double busy = 0;
};

class Workload {
 public:
  explicit Workload(Size size) : size_(size), policy_(make_budgets(), now_) {
    for (int host = 0; host < size.hosts; ++host) {
      policy_.set_host(
          {fmt::format("gpu{}", host), std::vector<GpuSpec>(8, {.type = "H100", .memory = gibibytes(80)}),
           128, gibibytes(1024)},
          now_);
    }
    for (int job = 0; job < size.queued_jobs; ++job) submit();
  }

  Timings measure(size_t events) {
    const Time measured_from = now_ + kWarmUp;
    while (now_ < measured_from) step();
    timings_ = {};
    while (timings_.cpu.values.size() < events) step();
    timings_.simulated = now_ - measured_from;
    for (const AccountFigures& account : policy_.accounts(now_)) {
      if (parent_account(account.account).empty())
        timings_.busy += account.allocated_gpus + account.unallocated_gpus;
    }
    timings_.busy /= size_.hosts * 8;
    return timings_;
  }

 private:
  struct Event {
    enum Kind { kSubmit, kBegin, kEnd, kRelease };

    Time at;
    Kind kind;
    JobId job = 0;
    int stint = 0;

    bool operator>(const Event& other) const { return at > other.at; }
  };

  struct Progress {
    Seconds suspend_cost;
    Seconds resume_cost;
    int stint = 0;
  };

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  double uniform() { return std::generate_canonical<double, 53>(random_); }
  static std::string account_path(int account) { return fmt::format("p{}/t{}", account / 25, account); }

  Budgets make_budgets() {
    Budgets budgets;
    for (int account = 0; account < size_.accounts; ++account) {
      budgets.accounts[std::string(parent_account(account_path(account)))].share = pick({1, 2, 3});
      budgets.accounts[account_path(account)].share = pick({1, 2, 5, 10});
    }
    return budgets;
  }

  void submit() {
    const auto account = static_cast<int>(random_() % size_.accounts);
    JobSpec job{.id = ++last_job_, .account = account_path(account), .submitted = now_};
    job.user = fmt::format("u{}", account * 3 + pick({0, 1, 2}));
    job.gpus = pick({1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 8, pick({16, 16, 32, 64})});
    job.window = Seconds(pick({0, 1800, 3600, 14400, 28800}));
    if (job.gpus == 1 && uniform() < 0.03) {
      job.job_class = JobClass::kDebug;
      job.window = Seconds(900);
    }
    if (uniform() < 0.1) job.memory = gibibytes(static_cast<uint64_t>(job.gpus) * 100);
    if (size_.tenants && job.gpus == 1 && uniform() < 0.5) {
      job.weight = pick({10, 25, 50, 50, 70});
      job.gpu_memory = gibibytes(pick({5, 10, 20, 40}));
      job.memory = {job.memory.count / 100 * job.weight};
    }
    job.may_span_hosts = job.may_move = true;
    job.suspend_cost = Seconds(job.gpus == 1 ? 20 : 60);
    job.resume_cost = Seconds(job.gpus == 1 ? 10 : 300);
    jobs_[job.id] = {job.suspend_cost, job.resume_cost};
    policy_.add_job(job, now_);
  }

  /// One event, or the policy's own timer, and the decisions that follow.
  void step() {
    while (!events_.empty() && is_stale(events_.top())) events_.pop();
    if (events_.empty() || events_.top().at > next_round_) return timed_round();
    const Event event = events_.top();
    events_.pop();
    now_ = std::max(now_, event.at);
    const double wall = milliseconds_of(CLOCK_MONOTONIC);
    const double cpu = milliseconds_of(CLOCK_THREAD_CPUTIME_ID);
    report(event);
    decide();
    timings_.cpu.values.push_back(milliseconds_of(CLOCK_THREAD_CPUTIME_ID) - cpu);
    timings_.wall.values.push_back(milliseconds_of(CLOCK_MONOTONIC) - wall);
    while (next_round_ < now_ + Seconds(0.0011)) timed_round();
    timings_.settled_cpu.values.push_back(milliseconds_of(CLOCK_THREAD_CPUTIME_ID) - cpu);
  }

  void timed_round() {
    const double cpu = milliseconds_of(CLOCK_THREAD_CPUTIME_ID);
    now_ = next_round_;
    decide();
    timings_.other_cpu.values.push_back(milliseconds_of(CLOCK_THREAD_CPUTIME_ID) - cpu);
  }

  [[nodiscard]] bool is_stale(const Event& event) const {
    const auto job = jobs_.find(event.job);
    return event.kind == Event::kEnd && (job == jobs_.end() || job->second.stint != event.stint);
  }

  /// A job that ends is soon followed by a new one, which keeps the queue at its length.
  void report(const Event& event) {
    if (event.kind == Event::kSubmit) return submit();
    if (event.kind == Event::kRelease) return policy_.released(event.job, now_);
    if (event.kind == Event::kBegin) {
      policy_.began(event.job, now_);
      return events_.push(
          {now_ + Seconds(300 * std::pow(300, uniform())), Event::kEnd, event.job, event.stint});
    }
    policy_.remove_job(event.job, now_);
    jobs_.erase(event.job);
    events_.push({now_ + Seconds(uniform()), Event::kSubmit});
  }

  void decide() {
    const Plan plan = policy_.decide(now_);
    next_round_ = plan.next;
    for (const Decision& decision : plan.decisions) {
      Progress& job = jobs_.at(decision.job);
      if (decision.kind == Decision::Kind::kStart) {
        events_.push(
            {now_ + (job.stint > 0 ? job.resume_cost : Seconds(1)), Event::kBegin, decision.job, job.stint});
        ++timings_.starts;
        // The jobs that fill the empty cluster are replaced too.
        if (now_ < kFilledBy) submit();
      } else if (decision.kind == Decision::Kind::kPreempt) {
        ++job.stint;
        events_.push({now_ + job.suspend_cost, Event::kRelease, decision.job});
        ++timings_.preemptions;
      }
    }
  }

  static constexpr Time kFilledBy{1.8e9 + 5};
  const Size size_;
  std::mt19937_64 random_{1};
  Time now_{1.8e9};
  Time next_round_ = now_;
  Policy policy_;
  JobId last_job_ = 0;
  std::unordered_map<JobId, Progress> jobs_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  Timings timings_;
};

/// Returns the 99th percentile of CPU time.
double run(Size size, size_t events) {
  Timings timings = Workload(size).measure(events);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("{} hosts, {} GPUs, {} accounts, {} queued jobs{}: peak memory {} MB\n", size.hosts,
             size.hosts * 8, size.accounts, size.queued_jobs, size.tenants ? " with tenants" : "",
             usage.ru_maxrss / 1000);
  fmt::print("  {} events in {} of simulated time: {} starts, {} preemptions, {:.1f}% of the GPUs busy\n",
             events, format_duration(timings.simulated), timings.starts, timings.preemptions,
             100 * timings.busy);
  for (const auto& [name, samples] : {std::pair{"CPU", &timings.cpu}, std::pair{"wall", &timings.wall},
                                      std::pair{"CPU until settled", &timings.settled_cpu},
                                      std::pair{"CPU, other rounds", &timings.other_cpu}}) {
    fmt::print("  {:18} p50 {:6.3f} ms   p99 {:6.3f} ms   longest {:7.3f} ms\n", name, samples->at(0.5),
               samples->at(0.99), samples->at(1));
  }
  std::fflush(stdout);
  return timings.cpu.at(0.99);
}

}  // namespace
}  // namespace gpurota::policy

int main(int argc, char** argv) {
  using namespace gpurota;
  const std::optional<size_t> events = argc > 1 ? parse_number<size_t>(argv[1]) : 5000;
  if (events.value_or(0) == 0 || (argc > 2 && std::string_view(argv[2]) != "--tenants")) {
    fmt::print(stderr, "usage: policy_bench [EVENTS [--tenants]]\n");
    return 2;
  }
  const double tenth = policy::run(policy::kTenth, *events);
  const double full = policy::run(policy::kFull, *events);
  fmt::print("Ten times the size takes {:.1f} times the CPU at p99.\n", full / tenth);
  if (argc < 3) return 0;
  const double shared = policy::run(policy::kFullWithTenants, *events);
  fmt::print("Tenants take {:.1f} times the CPU at p99.\n", shared / full);
  return 0;
}
