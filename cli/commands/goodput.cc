// goodput: where the cluster's GPU time went.
#include "scheduler/json/goodput.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/output.h"

namespace gpurota::cli {

namespace {

constexpr Seconds kWeek{7 * 86400};

void print_cluster(const proto::ClusterGoodput& cluster) {
  const policy::Goodput jobs = goodput_from(cluster.jobs());
  const double capacity = cluster.capacity_gpu_seconds();
  Table facts;
  facts.add({"since", fmt::format("{} ({})", format_time(cluster.from()),
                                  format_duration(Seconds(cluster.to() - cluster.from())))});
  facts.add({"goodput", jobs.ratio() ? ratio_text(jobs.ratio()) : "no job has waited or run"});
  if (const auto ratio = jobs.ratio_without_queueing()) facts.add({"without queueing", ratio_text(ratio)});
  if (const auto rate = jobs.interruptions_a_day_per_8000_gpus(capacity)) {
    facts.add({"capacity", fmt::format("{} GPU-hours, {} of it useful", gpu_hours(capacity),
                                       ratio_text(jobs[policy::Part::kUseful] / capacity))});
    facts.add({"interruptions", fmt::format("{} ({:.2f} a day per 8,000 GPUs)", jobs.interruptions, *rate)});
  }
  facts.add({"repairs", cluster.repairs() == 0
                            ? "none"
                            : fmt::format("{}, of which {} needed a person ({})", cluster.repairs(),
                                          cluster.repairs_by_person(), ratio_text(by_person(cluster)))});
  facts.print();
  if (!jobs.ratio()) return;
  Table parts({"TIME", ">GPU-HOURS", ">PART"});
  for (const PartName& name : kPartNames)
    parts.add(
        {std::string(name.words), gpu_hours(jobs[name.part]), ratio_text(jobs[name.part] / jobs.total())});
  print("\n" + parts.render());
}

Result<int> goodput(const Arguments& arguments) {
  proto::Request request;
  request.mutable_goodput()->set_since(unix_now() -
                                       TRY(arguments.duration("--since")).value_or(kWeek).count());
  Client client = TRY(Client::connect());
  const proto::ClusterGoodput cluster = TRY(client.ask(request, proto::Response::kGoodput)).goodput();
  if (arguments.has("--json")) {
    print_json(cluster_goodput_json(cluster));
  } else {
    print_cluster(cluster);
  }
  return 0;
}

}  // namespace

Command goodput_command() {
  return {.name = "goodput",
          .summary = "show how much of the jobs' time was useful, and where the rest went",
          .options = {{"--since", "D", "count from so long ago, back to a whole hour; 7d by default"},
                      kJsonOption},
          .run = goodput,
          .examples = "  gpurota goodput\n  gpurota goodput --since 30d --json"};
}

}  // namespace gpurota::cli
