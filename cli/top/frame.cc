#include "cli/top/frame.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/printable.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/output.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

using proto::GpuGlance;
using proto::JobGlance;
using Words = std::vector<std::string>;

/// One long name must not push every other row's reason off the screen.
constexpr size_t kWidestCell = 24;
constexpr size_t kMostWaitersShown = 3;

std::string id_text(uint64_t id) { return std::to_string(id); }

std::string cell(const std::string& typed) { return cut_short(printable(typed), kWidestCell); }

std::string span(double seconds) { return format_duration(Seconds(std::floor(std::max(seconds, 0.0)))); }

std::string with_weight(uint64_t number, const JobGlance& job) {
  return job.weight() == 0 ? std::to_string(number) : fmt::format("{}@{}%", number, job.weight());
}

Words lines_of(const Table& table) {
  const std::string text = table.render();
  const auto lines = split(text, "\n");
  return {lines.begin(), lines.end()};
}

/// Those in line that could have this GPU soonest, and then those that are parked beside it.
std::vector<uint64_t> waiters_for(const proto::Overview& overview, const GpuGlance& gpu) {
  std::vector<uint64_t> waiters;
  for (const JobGlance& job : overview.queue()) {
    if (job.stage().empty()) break;
    if (std::ranges::find_first_of(job.blockers(), gpu.holders()) != job.blockers().end())
      waiters.push_back(job.id());
  }
  for (const uint64_t id : gpu.parked()) {
    if (!contains(waiters, id)) waiters.push_back(id);
  }
  return waiters;
}

std::string waiters_text(const proto::Overview& overview, const GpuGlance& gpu) {
  const std::vector<uint64_t> waiters = waiters_for(overview, gpu);
  Words shown;
  for (size_t i = 0; i < std::min(waiters.size(), kMostWaitersShown); ++i)
    shown.push_back(id_text(waiters[i]));
  const size_t unlisted = gpu.parked_count() - std::min<size_t>(gpu.parked_count(), gpu.parked_size());
  if (const size_t more = waiters.size() + unlisted - shown.size(); more > 0)
    shown.push_back(fmt::format("+{}", more));
  return join(shown, ",");
}

std::string window_text(const JobGlance& job, double now) {
  if (job.protected_until() > now) return span(std::ceil(job.protected_until() - now)) + " left";
  if (!job.allocated()) return "none";
  return job.protected_until() == 0 ? "" : "over";
}

Words gpu_lines(const proto::Overview& overview) {
  if (overview.hosts().empty()) return {"No host with a GPU has joined."};
  std::map<uint64_t, const JobGlance*> jobs;
  for (const JobGlance& job : overview.jobs()) jobs[job.id()] = &job;
  Table table({"GPU", "STATE", "JOB", "USER", "ACCOUNT", ">HELD", "WINDOW", ">BUSY", "WAITING", "TYPE",
               "NAME", "NOTE"});
  for (const proto::HostGlance& host : overview.hosts()) {
    for (const GpuGlance& gpu : host.gpus()) {
      const std::string name = fmt::format("{}:{}", host.name(), gpu.index());
      const std::string waiters = waiters_text(overview, gpu);
      Words notes(gpu.notes().begin(), gpu.notes().end());
      notes.insert(notes.end(), host.notes().begin(), host.notes().end());
      if (gpu.holders().empty()) {
        const std::string& state = gpu.use() == "closed" && gpu.state() != "ready" ? gpu.state() : gpu.use();
        table.add({name, state, "", "", "", "", "", "", waiters, gpu.type(), "", join(notes, "; ")});
      }
      for (const uint64_t id : gpu.holders()) {
        const JobGlance& job = jobs.contains(id) ? *jobs[id] : JobGlance::default_instance();
        Words own = notes;
        if (!job.reason().empty()) own.insert(own.begin(), job.reason());
        table.add({name, job.stage().empty() ? std::string(name_of(job.state())) : job.stage(),
                   with_weight(id, job), cell(job.user()), cell(job.account()),
                   span(overview.now() - job.since()), window_text(job, overview.now()),
                   job.has_busy() ? fmt::format("{:.0f}%", job.busy() * 100) : "", waiters, gpu.type(),
                   cell(job.name()), join(own, "; ")});
      }
    }
  }
  return lines_of(table);
}

Words queue_lines(const proto::Overview& overview) {
  if (overview.queue().empty()) return {"No job is waiting."};
  Table table({"NEXT", "STATE", "USER", "ACCOUNT", "CLASS", ">GPUS", ">WAITED", "STARTS", "NAME", "REASON"});
  for (const JobGlance& job : overview.queue()) {
    const double left = job.expected_start() - overview.now();
    const std::string starts = left < 1 ? "now" : "in " + span(left);
    table.add({id_text(job.id()), std::string(name_of(job.state())), cell(job.user()), cell(job.account()),
               name_of(job.job_class()), with_weight(job.gpus(), job), span(overview.now() - job.since()),
               job.has_expected_start() ? starts : "", cell(job.name()), job.reason()});
  }
  Words lines = lines_of(table);
  if (const int64_t more = int64_t{overview.waiting_jobs()} - overview.queue_size(); more > 0)
    lines.push_back(fmt::format("and {} more: see `gpurota queue`", more));
  return lines;
}

Words summary_lines(const proto::Overview& overview) {
  std::map<std::string, size_t> uses;
  std::map<std::string, size_t> states;
  size_t gpus = 0;
  for (const proto::HostGlance& host : overview.hosts()) {
    ++states[host.state()];
    gpus += host.gpus_size();
    for (const GpuGlance& gpu : host.gpus()) ++uses[gpu.use()];
  }
  const auto counted = [](size_t total, std::string_view noun, const std::map<std::string, size_t>& parts) {
    Words words;
    for (const auto& [word, count] : parts) words.push_back(fmt::format("{} {}", count, word));
    return printable(count_of(total, noun) + (words.empty() ? "" : ": " + join(words, ", ")));
  };
  return {fmt::format("{}   {}", format_time(overview.now()), counted(overview.hosts_size(), "host", states)),
          fmt::format("{}   {} waiting for {:g} GPU{}", counted(gpus, "GPU", uses),
                      count_of(overview.waiting_jobs(), "job"), overview.waiting_gpus(),
                      overview.waiting_gpus() == 1 ? "" : "s")};
}

Json job_json(const JobGlance& job) {
  return Json::Object{{"id", id_text(job.id())},
                      {"name", job.name()},
                      {"user", job.user()},
                      {"account", job.account()},
                      {"class", name_of(job.job_class())},
                      {"state", name_of(job.state())},
                      {"gpus", job.gpus()},
                      {"weight", or_null(job.weight())},
                      {"allocated", job.allocated()},
                      {"since", job.since()},
                      {"protected_until", or_null(job.protected_until())},
                      {"busy", if_known(job.has_busy(), job.busy())},
                      {"stage", or_null(job.stage())},
                      {"reason", or_null(job.reason())},
                      {"expected_start", if_known(job.has_expected_start(), job.expected_start())}};
}

}  // namespace

Frame frame_of(const proto::Overview& overview) {
  return {summary_lines(overview), gpu_lines(overview), queue_lines(overview)};
}

std::string plain_text(const Frame& frame) {
  return fmt::format("{}\n\n{}\n\n{}\n", join(frame.summary, "\n"), join(frame.gpus, "\n"),
                     join(frame.queue, "\n"));
}

Json overview_json(const proto::Overview& overview) {
  Json::Array gpus;
  for (const proto::HostGlance& host : overview.hosts()) {
    for (const GpuGlance& gpu : host.gpus()) {
      Json::Array notes(gpu.notes().begin(), gpu.notes().end());
      notes.insert(notes.end(), host.notes().begin(), host.notes().end());
      gpus.emplace_back(Json::Object{{"host", host.name()},
                                     {"index", gpu.index()},
                                     {"uuid", gpu.uuid()},
                                     {"type", gpu.type()},
                                     {"state", gpu.state()},
                                     {"use", gpu.use()},
                                     {"holders", Json::array_of(gpu.holders(), id_text)},
                                     {"waiters", Json::array_of(waiters_for(overview, gpu), id_text)},
                                     {"notes", std::move(notes)}});
    }
  }
  return Json::Object{{"now", overview.now()},
                      {"items", std::move(gpus)},
                      {"jobs", Json::array_of(overview.jobs(), job_json)},
                      {"queue", Json::array_of(overview.queue(), job_json)},
                      {"waiting_jobs", overview.waiting_jobs()},
                      {"waiting_gpus", overview.waiting_gpus()}};
}

}  // namespace gpurota::cli
