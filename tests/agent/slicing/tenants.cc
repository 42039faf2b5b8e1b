#include "tests/agent/slicing/tenants.h"

#include <sys/socket.h>

#include "base/install.h"

namespace gpurota::test {

Puppet::Puppet(const std::vector<std::string>& environment) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) throw std::runtime_error("no socket");
  socket_ = Fd(ends[0]);
  const Fd other(ends[1]);
  child_.emplace(SpawnOptions{.argv = {installed_path("tests/slicing_puppet")},
                              .environment = environment,
                              .descriptors = {{0, other.get()}, {1, other.get()}, {2, 2}}});
}

void Puppet::tell(const std::string& command) const {
  const std::string line = command + "\n";
  if (send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0)
    throw std::runtime_error("the job ended before: " + command);
}

int Puppet::answer() const {
  char text[32] = {};
  if (!answers(kPatience) || read(socket_.get(), text, sizeof text - 1) <= 0)
    throw std::runtime_error("the job did not answer");
  return std::stoi(text);
}

int Puppet::ask(const std::string& command) const {
  tell(command);
  return answer();
}

void Puppet::run(std::initializer_list<std::string> commands) const {
  for (const std::string& command : commands) EXPECT_EQ(ask(command), 0) << command;
}

void Tenants::start_slicer(Seconds drain_limit) {
  slicer_.emplace(agent::SlicerSettings{.slice = Seconds(0.02), .drain_limit = drain_limit});
}

void Tenants::seat(agent::Seat seat) {
  if (seat.gpus.empty()) {
    seat.gpus = {host_.gpus()[0]};
    seat.shared = true;
  }
  must(slicer_->seat(seat, host_.gate(seat.job)));
  seats_[seat.job] = seat;
}

Puppet& Tenants::spawn(uint64_t job, std::vector<std::string> gpus) {
  if (gpus.empty()) gpus = seats_.at(job).gpus;
  return puppets_.emplace_back(host_.environment(job, gpus));
}

Puppet& Tenants::start(uint64_t job, std::vector<std::string> gpus) {
  Puppet& puppet = spawn(job, std::move(gpus));
  puppet.run({"start"});
  return puppet;
}

Puppet& Tenants::flood(uint64_t job) {
  seat({job});
  Puppet& puppet = start(job);
  puppet.run({"flood 1000"});
  return puppet;
}

bool Tenants::runs(uint64_t job) const {
  const double now = unix_now();
  const auto has_run = [&] {
    const std::vector<Kernel> kernels = host_.kernels(job);
    return !kernels.empty() && kernels.back().start > now;
  };
  return wait_until(has_run, kPatience);
}

bool Tenants::take_turns(uint64_t one, uint64_t other) const {
  return runs(one) && runs(other) && runs(one) && runs(other);
}

void Tenants::expect_no_overlap(uint64_t one, uint64_t other) const {
  // A double holds a Unix time to a quarter of a microsecond.
  constexpr double kRounding = 1e-6;
  const std::vector<Kernel> others = host_.kernels(other);
  for (const Kernel& kernel : host_.kernels(one)) {
    for (const Kernel& rival : others) {
      if (rival.start >= kernel.end - kRounding) break;
      ASSERT_FALSE(rival.gpu == kernel.gpu && rival.end > kernel.start + kRounding)
          << fmt::format("job {} ran from {:.6f} to {:.6f}, and job {} from {:.6f} to {:.6f}", one,
                         kernel.start, kernel.end, other, rival.start, rival.end);
    }
  }
}

}  // namespace gpurota::test
