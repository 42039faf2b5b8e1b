#include "scheduler/leader/hosts/repair_limit.h"

#include <algorithm>

namespace gpurota::leader {
namespace {

struct Loss {
  /// Those that might have worked.
  size_t gpus = 0;
  bool is_whole = false;
};

/// With `changed` out to that extent, if it is not null.
Loss loss_on(const Host& host, const Repair* changed = nullptr, Repair::Extent extent = Repair::NOTHING) {
  std::set<std::string> closed;
  std::set<std::string> dead;
  bool whole = false;
  for (const Repair& repair : host.repairs.entries()) {
    if (!is_open(repair) || repair.rolling() != 0) continue;
    const Repair::Extent out = &repair == changed ? extent : repair.out();
    whole = whole || out == Repair::HOST;
    if (out == Repair::GPU) closed.insert(repair.gpu());
    for (const proto::Ailment& ailment : repair.ailments()) {
      if (is_fatal(ailment)) dead.insert(ailment.gpu());
    }
  }
  Loss loss;
  size_t alive = 0;
  for (const proto::Gpu& gpu : host.info.gpus()) {
    if (dead.contains(gpu.uuid())) continue;
    ++alive;
    loss.gpus += whole || closed.contains(gpu.uuid()) ? 1 : 0;
  }
  loss.is_whole = alive > 0 && loss.gpus == alive;
  return loss;
}

}  // namespace

RepairLimit::RepairLimit(const State& state) {
  size_t all = 0;
  size_t largest = 0;
  for (const auto& [name, host] : state.hosts) {
    if (!takes_jobs(host)) continue;
    all += host.info.gpus_size();
    largest = std::max<size_t>(largest, host.info.gpus_size());
    const Loss loss = loss_on(host);
    out_ += loss.gpus;
    if (loss.is_whole) emptied_.insert(name);
  }
  const double percent = state.repair_settings.limit_percent;
  if (percent > 0) most_ = std::max(largest, static_cast<size_t>(static_cast<double>(all) * percent / 100));
}

bool RepairLimit::admit(const Host& host, const Repair& repair, Repair::Extent extent) {
  const Loss after = loss_on(host, &repair, extent);
  const size_t more = after.gpus - loss_on(host).gpus;
  // Otherwise single GPUs that each wait for a reboot could fill the limit, and none would ever get one.
  const bool is_first_host = extent == Repair::HOST && emptied_.empty() && most_ > 0;
  if (more > 0 && out_ + more > most_ && !is_first_host) return false;
  out_ += more;
  if (after.is_whole) emptied_.insert(host.info.name());
  return true;
}

}  // namespace gpurota::leader
