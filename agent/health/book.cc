#include "agent/health/book.h"

#include <algorithm>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "proto/ailments.h"
#include "proto/stored.h"

namespace gpurota::agent::health {

namespace {

using proto::Ailment;

/// Far more than a leader has under way on one host.
constexpr int kMostRepairs = 256;

template <class Items, class Predicate>
bool drop_if(Items& items, Predicate predicate) {
  const auto rest = std::remove_if(items.begin(), items.end(), predicate);
  if (rest == items.end()) return false;
  items.erase(rest, items.end());
  return true;
}

Ailment::Action action_of(Response response) {
  if (response == Response::kNote) return Ailment::NOTE;
  return response == Response::kDrain ? Ailment::DRAIN : Ailment::EVICT;
}

bool is_from_check(const Ailment& ailment) { return ailment.source().starts_with("check:"); }

bool is_latest(const Record& record, const proto::RepairOrder& order) {
  return std::none_of(record.repairs().begin(), record.repairs().end(), [&](const proto::KeptRepair& other) {
    return other.order().gpu() == order.gpu() && other.order().id() > order.id();
  });
}

void drop_overtaken(Record& record) {
  const Record before = record;
  drop_if(*record.mutable_repairs(), [&](const proto::KeptRepair& repair) {
    return has_ended(repair) && !is_latest(before, repair.order());
  });
}

}  // namespace

std::string directory_of(const Config& config) { return config.state_directory + "/health"; }

Result<Record> load_record(const Config& config) {
  auto record = proto::load_message<Record>(directory_of(config) + "/record");
  if (!record && record.error().os_code == ENOENT) return Record();
  return record;
}

Result<> save_record(const Config& config, const Record& record) {
  TRY(make_directories(directory_of(config), 0700));
  return proto::save_message(directory_of(config) + "/record", record);
}

bool was_known(const Config& config, const std::string& gpu) {
  const Record record = load_record(config).value_or({});
  return std::any_of(record.gpus().begin(), record.gpus().end(),
                     [&](const proto::KnownGpu& known) { return known.uuid() == gpu; });
}

proto::Check health_check(const Config& config) {
  const Record record = load_record(config).value_or({});
  proto::Check check;
  check.set_name("health");
  check.set_ok(true);
  std::vector<std::string> lines;
  for (const Ailment& ailment : record.ailments()) {
    lines.push_back(describe(ailment));
    if (ailment.action() == Ailment::NOTE) continue;
    check.set_ok(false);
    check.set_consequence("no job starts on what ails");
    check.set_remedy(
        fmt::format("the leader has it repaired, by the hook {}; see `gpurota hosts`", ailment.remedy()));
  }
  check.set_detail(lines.empty() ? "no ailment stands" : join(lines, "; "));
  return check;
}

const Ailment* raise(Record& record, const Finding& finding, double unix_time) {
  if (finding.response == Response::kLog || finding.response == Response::kJob) return nullptr;
  Ailment ailment;
  ailment.set_gpu(finding.gpu);
  ailment.set_whole_host(finding.gpu.empty() || finding.remedy == "reboot");
  ailment.set_source(finding.source);
  ailment.set_action(action_of(finding.response));
  ailment.set_detail(finding.detail);
  ailment.set_since(unix_time);
  ailment.set_remedy(finding.remedy);
  for (const Ailment& other : record.ailments()) {
    // The driver's advice is only a second word about an ailment that is known.
    const bool repeats = finding.source == "recovery" && other.source() != "recovery" &&
                         (other.action() == Ailment::EVICT || other.source().starts_with("xid-")) &&
                         other.action() != Ailment::NOTE;
    const bool alike = repeats || (other.source() == finding.source && other.action() >= ailment.action());
    const bool covers = other.whole_host() || !ailment.whole_host();
    const bool eases = is_from_check(ailment) && other.action() != ailment.action();
    if (other.gpu() == finding.gpu && alike && covers && !eases) return nullptr;
  }
  clear(record, finding.gpu, finding.source);
  record.set_last_ailment(record.last_ailment() + 1);
  ailment.set_id(record.last_ailment());
  record.add_ailments()->CopyFrom(ailment);
  return &*record.ailments().rbegin();
}

bool clear(Record& record, const std::string& gpu, const std::string& source) {
  return drop_if(*record.mutable_ailments(),
                 [&](const Ailment& ailment) { return ailment.gpu() == gpu && ailment.source() == source; });
}

std::string describe(const Ailment& ailment) {
  const std::string& place = ailment.gpu().empty() ? ailment.source() : ailment.gpu();
  return fmt::format("{}: {}", place, ailment.detail());
}

std::string ruin_of(const Record& record, const Gpus& gpus) {
  for (const Ailment& ailment : record.ailments()) {
    if (ailment.action() == Ailment::EVICT && !is_from_check(ailment) &&
        (ailment.gpu().empty() || contains(gpus, ailment.gpu())))
      return fmt::format("its {} failed: {}", ailment.gpu().empty() ? "host" : "GPU", describe(ailment));
  }
  return "";
}

std::string why_unfit(const Record& record, const Gpus& gpus) {
  for (const Ailment& ailment : record.ailments()) {
    if (proto::is_left_to_leader(ailment)) continue;
    const bool here =
        ailment.gpu().empty() ? ailment.action() == Ailment::EVICT : contains(gpus, ailment.gpu());
    if (here && ailment.action() != Ailment::NOTE) return "there is a fault: " + describe(ailment);
  }
  for (const proto::KeptRepair& repair : record.repairs()) {
    const std::string reach = reach_of(repair.order());
    if (!has_ended(repair) && needs_empty(repair.order()) && (reach.empty() || contains(gpus, reach)))
      return (reach.empty() ? "this host" : reach) + " is being repaired";
  }
  return "";
}

Gpus take_stock(Record& record, const Gpus& given_out, const Gpus& present, const Gpus& wanted) {
  Gpus known;
  for (const proto::KnownGpu& gpu : record.gpus()) known.push_back(gpu.uuid());
  auto newcomers = std::count_if(given_out.begin(), given_out.end(),
                                 [&](const std::string& gpu) { return !contains(known, gpu); });
  Gpus missing;
  Gpus gone;
  for (const std::string& gpu : known) {
    if (contains(present, gpu)) continue;
    // A new GPU is taken to have replaced a missing one.
    const bool expected = wanted.empty() ? newcomers-- <= 0 : contains(wanted, gpu);
    (expected ? missing : gone).push_back(gpu);
  }
  drop_if(*record.mutable_ailments(), [&](const Ailment& ailment) { return contains(gone, ailment.gpu()); });
  drop_if(*record.mutable_gpus(), [&](const proto::KnownGpu& gpu) {
    return !contains(given_out, gpu.uuid()) && !contains(missing, gpu.uuid());
  });
  for (const std::string& gpu : given_out) {
    if (!contains(known, gpu)) record.add_gpus()->set_uuid(gpu);
  }
  return missing;
}

bool accept_order(Record& record, const proto::RepairOrder& order) {
  const auto is_it = [&](const proto::KeptRepair& repair) { return repair.order().id() == order.id(); };
  if (!is_latest(record, order) || std::any_of(record.repairs().begin(), record.repairs().end(), is_it) ||
      record.repairs_size() >= kMostRepairs) {
    return false;
  }
  proto::KeptRepair& repair = *record.add_repairs();
  *repair.mutable_order() = order;
  repair.mutable_report()->set_id(order.id());
  repair.mutable_report()->set_gpu(order.gpu());
  drop_overtaken(record);
  return true;
}

bool has_ended(const proto::KeptRepair& repair) {
  return repair.report().stage() >= proto::RepairReport::PASSED;
}

bool needs_empty(const proto::RepairOrder& order) {
  return order.burn_in() || (!order.hook().empty() && order.hook() != "ticket");
}

std::string reach_of(const proto::RepairOrder& order) { return order.hook() == "reboot" ? "" : order.gpu(); }

const proto::KeptRepair* repair_of(const Record& record, const std::string& gpu) {
  for (const proto::KeptRepair& repair : record.repairs()) {
    if (has_ended(repair) || !needs_empty(repair.order())) continue;
    const std::string reach = reach_of(repair.order());
    return gpu.empty() || reach.empty() || reach == gpu ? &repair : nullptr;
  }
  return nullptr;
}

void end_repair(Record& record, uint64_t id, bool passed, const std::string& detail) {
  for (proto::KeptRepair& repair : *record.mutable_repairs()) {
    if (repair.order().id() != id) continue;
    repair.mutable_report()->set_stage(passed ? proto::RepairReport::PASSED : proto::RepairReport::FAILED);
    repair.mutable_report()->set_detail(detail);
    const std::set<uint64_t> cures(repair.order().cures().begin(), repair.order().cures().end());
    if (passed)
      drop_if(*record.mutable_ailments(),
              [&](const Ailment& ailment) { return cures.contains(ailment.id()); });
  }
  drop_overtaken(record);
}

void add_to_status(const Record& record, proto::HostStatus& status) {
  *status.mutable_ailments() = record.ailments();
  for (const proto::KeptRepair& repair : record.repairs()) {
    if (is_latest(record, repair.order())) *status.add_repairs() = repair.report();
  }
}

}  // namespace gpurota::agent::health
