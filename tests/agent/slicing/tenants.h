// The real slicer, shim and simulated GPU, with jobs that do as the test says.
#pragma once

#include <list>
#include <map>

#include "agent/slicing/slicer.h"
#include "tests/agent/slicing/host.h"
#include "tests/support/testing.h"

namespace gpurota::test {

/// For what must happen, however loaded the machine is.
inline constexpr Seconds kPatience{60};
/// A limit that would fail the test, were it what let the test go on.
inline constexpr Seconds kNever{1e6};

/// One process of a job; see puppet.cc.
class Puppet {
 public:
  explicit Puppet(const std::vector<std::string>& environment);

  void tell(const std::string& command) const;
  [[nodiscard]] bool answers(Seconds timeout) const { return wait_readable(socket_.get(), timeout); }
  [[nodiscard]] int answer() const;
  [[nodiscard]] int ask(const std::string& command) const;
  /// Each must succeed.
  void run(std::initializer_list<std::string> commands) const;
  [[nodiscard]] const Process& process() const { return child_->process; }

 private:
  Fd socket_;
  std::optional<Child> child_;
};

class Tenants : public ::testing::Test {
 protected:
  Tenants() { start_slicer(); }

  void start_slicer(Seconds drain_limit = kNever);
  /// A sharing job on the first GPU, unless `seat` names others.
  void seat(agent::Seat seat);
  /// A process that sees the GPUs of its job, or else `gpus`, and has a context on the first.
  Puppet& start(uint64_t job, std::vector<std::string> gpus = {});
  Puppet& spawn(uint64_t job, std::vector<std::string> gpus = {});
  /// Seats `job`, and has a process of it keep its queue full.
  Puppet& flood(uint64_t job);

  [[nodiscard]] bool is_open(uint64_t job) const { return host_.gate(job).report().open; }
  /// Whether the record gains a kernel of `job` that starts after now.
  [[nodiscard]] bool runs(uint64_t job) const;
  [[nodiscard]] bool take_turns(uint64_t one, uint64_t other) const;
  void expect_no_overlap(uint64_t one, uint64_t other) const;

  SimulatedHost host_{2};
  std::optional<agent::Slicer> slicer_;
  std::map<uint64_t, agent::Seat> seats_;
  std::list<Puppet> puppets_;
};

}  // namespace gpurota::test
