#include "tests/simulation/witness.h"

#include <algorithm>

#include "base/ranges.h"
#include "proto/ledger.pb.h"
#include "proto/names.h"
#include "tests/simulation/daemons.h"
#include "tests/simulation/stand_ins/ledger_file.h"
#include "tests/simulation/world/world.h"

namespace gpurota::simulation {
namespace {

using End = History::Entry::End;

void query(std::string_view sql, const leader::Values& values,
           const std::function<void(const leader::Row&)>& visit) {
  const Result<> read = ledger_file().read(sql, values, [&](const leader::Row& row) {
    visit(row);
    return Result<>();
  });
  if (!read) throw std::runtime_error(read.error().message);
}

template <class Message>
Message parsed(std::string_view bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    throw std::runtime_error("a " + message.GetTypeName() + " is damaged");
  return message;
}

int plan_of(const proto::JobSpec& spec) { return std::stoi(spec.argv(0)); }

End end_of(proto::JobState state) {
  static const std::map<proto::JobState, End> ends{{proto::STATE_COMPLETED, End::kCompleted},
                                                   {proto::STATE_FAILED, End::kFailed},
                                                   {proto::STATE_CANCELLED, End::kCancelled},
                                                   {proto::STATE_TIMEOUT, End::kTimeout}};
  return ends.contains(state) ? ends.at(state) : End::kNone;
}

void note_lapse(const Machine& host) {
  if (host.leased_until >= now()) return;
  reach("a lease ran out");
  note_cause({History::Cause::Kind::kLapse, {}, host.index, {host.leased_until, now()}});
}

std::vector<std::string> leftovers() {
  std::vector<std::string> left;
  for (const Machine& host : world().hosts) {
    for (const std::string& job : host.disk.list(std::string(kJobsDirectory)))
      left.push_back(fmt::format("the directory of job {} on {}", job, host.name));
    for (const auto& [path, cgroup] : host.cgroups) left.push_back(fmt::format("{} on {}", path, host.name));
  }
  return left;
}

void count_stint(const proto::Stint& stint) {
  if (stint.ended_by() == proto::ENDED_BY_PARK && stint.reason().starts_with("preempted"))
    reach(stint.window_s() > 0 ? "a job was parked after its window" : "an unallocated job was parked");
  if (stint.ended_by() == proto::ENDED_BY_REQUEUE) reach("a job was requeued");
  if (stint.ended_by() == proto::ENDED_BY_TIMEOUT) reach("a job reached its time limit");
  if (stint.window_cut_s() > 0) reach("an operator cut a window");
  if (stint.reason().find("lease") != std::string::npos) reach("a lease fenced a running job's host");
  if (stint.reason().find("lost its record") != std::string::npos)
    reach("a host lost a running job's record");
  if (stint.members_size() > 1) reach("a gang ran");
  if (stint.weight() > 0) reach("a job shared a GPU");
}

}  // namespace

Witness::Witness() {
  empty_ledger_file();
  world().on_commit = [this] { read_commit(); };
  world().network.tap = [this](Machine& host, bool to_leader, bool arrives, const std::string& frame) {
    if (!to_leader) return hear_leader(host, arrives, frame);
    if (!arrives) hear_agent(host, frame);
  };
}

void Witness::hear_agent(const Machine& host, const std::string& frame) {
  std::vector<History::Image>& images = world().history.images;
  const auto is_news = [&](const History::Image& image) {
    return image.host == host.index && image.announced_at == kNever;
  };
  if (!world().is_tracing && std::none_of(images.begin(), images.end(), is_news)) return;
  auto message = parsed<proto::AgentMessage>(frame);
  if (message.has_report()) {
    proto::JobReport report = message.report();
    *message.mutable_hello()->add_jobs() = std::move(report);
  }
  for (const proto::JobReport& report : message.hello().jobs()) {
    trace("sends: job {} is {}{}, incarnation {}, visit {}, revision {} settled", report.job(),
          proto::name_of(report.state()), report.holds_gpus() ? " with GPUs" : "", report.incarnation(),
          report.visit(), report.settled_revision());
    for (History::Image& image : images) {
      const auto is_it = [&](const proto::ImageInfo& info) { return info.number() == image.number; };
      if (is_news(image) && ids_.at(image.job) == report.job() &&
          std::any_of(report.images().begin(), report.images().end(), is_it)) {
        image.announced_at = now();
      }
    }
  }
}

void Witness::hear_leader(Machine& host, bool arrives, const std::string& frame) {
  const auto message = parsed<proto::LeaderMessage>(frame);
  if (arrives && message.pong().lease_s() > 0) {
    note_lapse(host);
    host.leased_until = host.booted_at + message.pong().sent_s() + message.pong().lease_s();
  }
  if (!message.has_assignment()) return;
  const proto::Assignment& order = message.assignment();
  trace("{} {}: job {} {}, incarnation {}, visit {}, revision {}", arrives ? "receives as" : "sends to",
        host.name, order.job(), proto::Goal_Name(order.goal()), order.incarnation(), order.visit(),
        order.revision());
  if (order.goal() == proto::GOAL_FORGET || order.goal() == proto::GOAL_DISCARD) return;
  const int job = plan_of(order.spec());
  ids_[job] = order.job();
  world().granted_at.try_emplace({job, order.incarnation()}, now());
  if (arrives) host.incarnations[job] = order.incarnation();
}

void Witness::read_commit() {
  History& history = world().history;
  query("SELECT job, incarnation, gpus * (to_at - from_at) FROM usage WHERE rowid > ?",
        {history.charges.size()}, [&](const leader::Row& row) {
          history.charges.push_back({row.integer(0), row.integer(1), row.real(2), now()});
          trace("stint {} of job {} is charged {:.3f}", row.integer(1), row.integer(0), row.real(2));
          reach(row.real(2) > 0 ? "usage was charged" : "usage was given back");
        });
  for (const History::ImageCopy& copy : history.image_copies) {
    History::Image& image = history.images[copy.image];
    if (copy.host || copy.intact.to != kNever || image.recorded_at != kNever) continue;
    query("SELECT record FROM jobs WHERE id = ?", {ids_.at(image.job)}, [&](const leader::Row& row) {
      const auto job = parsed<proto::JobEntry>(row.bytes(0));
      for (const proto::ImageInfo& info : job.images()) {
        if (info.number() == image.number && !info.digest().empty()) image.recorded_at = now();
      }
    });
  }
}

bool Witness::all_is_over() const {
  const std::vector<uint64_t>& ids = world().history.acknowledged;
  return !contains(ids, uint64_t{0}) && !ledger_file().has_writes() &&
         ledger_file().read_number("SELECT count(*) FROM jobs WHERE live = 1").value_or(1) == 0 &&
         leftovers().empty();
}

std::vector<uint64_t> Witness::held_jobs() const {
  std::vector<uint64_t> held;
  query("SELECT record FROM jobs WHERE live = 1 ORDER BY id", {}, [&](const leader::Row& row) {
    const auto job = parsed<proto::JobEntry>(row.bytes(0));
    if (!job.hold().empty()) held.push_back(job.id());
  });
  return held;
}

void Witness::close() const {
  History& history = world().history;
  history.ended_at = now();
  history.leftovers = leftovers();
  for (const Machine& host : world().hosts) note_lapse(host);
  query("SELECT record FROM jobs ORDER BY id", {}, [&](const leader::Row& row) {
    const auto job = parsed<proto::JobEntry>(row.bytes(0));
    history.entries.push_back({plan_of(job.spec()), job.id(), end_of(job.state()), job.charged_gpu_seconds(),
                               fmt::format("{} ({})", proto::name_of(job.state()), job.reason())});
    if (job.state() == proto::STATE_COMPLETED) reach("a job completed");
  });
  query("SELECT record FROM stints", {},
        [](const leader::Row& row) { count_stint(parsed<proto::Stint>(row.bytes(0))); });
}

}  // namespace gpurota::simulation
