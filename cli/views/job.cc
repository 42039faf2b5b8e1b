#include "cli/views/job.h"

#include <cstring>

#include "base/text.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/views/goodput.h"
#include "cli/views/image.h"
#include "proto/arrays.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

using proto::name_of;

std::string duration_of(double seconds) { return format_duration(Seconds(seconds)); }

std::string hosts_of(const proto::Stint& stint) {
  std::vector<std::string> hosts;
  for (const proto::HostGpus& member : stint.members()) hosts.push_back(member.host());
  return hosts.empty() ? stint.host() : join(hosts, ",");
}

std::string reason_of(const proto::Stint& stint) {
  if (stint.window_cut_s() <= 0) return stint.reason();
  return fmt::format("{}; its window was cut by {}", stint.reason(), duration_of(stint.window_cut_s()));
}

std::string resources_of(const proto::JobView& job) {
  const proto::JobSpec& spec = job.spec();
  std::string text = count_of(spec.gpus(), spec.gpu_type().empty() ? "GPU" : spec.gpu_type() + " GPU");
  if (spec.share_gpu()) text = fmt::format("{}% of {}, shared", spec.weight(), text);
  if (spec.gpu_memory_bytes() > 0) {
    text += fmt::format(", {} of GPU memory{}", format_size({spec.gpu_memory_bytes()}),
                        spec.gpus() > 1 ? " on each" : "");
  }
  if (spec.has_cpus()) text += fmt::format(", {:g} CPU{}", spec.cpus(), spec.cpus() == 1 ? "" : "s");
  if (spec.has_memory_bytes()) text += fmt::format(", {} of memory", format_size({spec.memory_bytes()}));
  if (!spec.host().empty()) text += ", only on " + spec.host();
  if (!spec.same().empty()) text += ", in one " + spec.same();
  return text;
}

std::string window_of(const proto::JobView& job) {
  if (job.allocated()) return duration_of(job.spec().min_runtime_s()) + " (allocated: charged and protected)";
  return "none (unallocated: free, and preemptible at any moment)";
}

std::string warning_of(const proto::JobSpec& spec) {
  const char* name = ::sigabbrev_np(spec.signal());
  return fmt::format("{}, then {} of grace", name != nullptr ? name : std::to_string(spec.signal()),
                     duration_of(spec.grace_s()));
}

std::string gpu_time_of(const proto::JobView& job) {
  const proto::GpuTime& time = job.gpu_time();
  std::string text = "held " + duration_of(time.held_s());
  if (job.spec().share_gpu()) text += ", its turn for " + duration_of(time.sliced_s());
  if (!time.has_busy_s()) return text;
  return fmt::format("{}, busy {} ({:.0f}%)", text, duration_of(time.busy_s()),
                     100 * time.busy_s() / time.held_s());
}

std::string after_of(const proto::JobSpec& spec) {
  std::vector<std::string> ids;
  for (const uint64_t id : spec.after()) ids.push_back(std::to_string(id));
  return join(ids, ", ");
}

void print_stints(const proto::JobView& job) {
  Table table({">STINT", "BEGAN", ">RAN", ">BUSY", "HOST", "GPUS", "ENDED BY", "REASON"});
  int number = 0;
  for (const proto::Stint& stint : job.stints()) {
    std::vector<std::string> gpus;
    // The first group of a UUID tells a host's GPUs apart.
    for (const std::string& uuid : stint.gpus()) gpus.push_back(uuid.substr(0, uuid.find('-', 4)));
    table.add({std::to_string(++number), format_time(stint.began()), duration_of(stint.ran_s()),
               stint.has_busy_s() ? duration_of(stint.busy_s()) : "", hosts_of(stint), join(gpus, ","),
               std::string(name_of(stint.ended_by())), reason_of(stint)});
  }
  print("\n" + table.render());
}

void print_replicas(const proto::JobView& whole) {
  Table table({"REPLICA", ">ID", "STATE", ">EXIT", ">GPUS", ">RAN", ">RESTARTS", "HOST", "REASON"});
  for (const proto::JobView& job : whole.replicas()) {
    table.add({label_of(job), std::to_string(job.id()), std::string(proto::name_of(job.state())),
               exit_code_of(job), gpus_of(job), format_duration(Seconds(job.ran_s())),
               std::to_string(job.restart_count()), job.host(), job.reason()});
  }
  print("\n" + table.render());
}

void print_members(const proto::JobView& array) {
  Table table({"STATE", ">MEMBERS", "INDICES"});
  for (const proto::ArrayView::Members& members : array.array().members()) {
    table.add({std::string(proto::name_of(members.state())),
               std::to_string(proto::indices_in(members.indices()).value_or({}).size()),
               proto::format_ranges(members.indices())});
  }
  print("\n" + table.render());
}

}  // namespace

std::string gpus_of(const proto::JobView& job) {
  const proto::JobSpec& spec = job.spec();
  return fmt::format("{}{}{}{}", spec.gpu_type(), spec.gpu_type().empty() ? "" : ":", spec.gpus(),
                     spec.share_gpu() ? fmt::format("@{}%", spec.weight()) : "");
}

std::string exit_code_of(const proto::JobView& job) {
  return job.has_exit_code() ? std::to_string(job.exit_code()) : "";
}

std::string describe_state(const proto::JobView& job) {
  std::string state = fmt::format("is {}", name_of(job.state()));
  if (job.state() == proto::STATE_COMPLETED) state = "has completed";
  if (job.state() == proto::STATE_FAILED) state = "has failed";
  if (job.state() == proto::STATE_TIMEOUT) state = "has timed out";
  return fmt::format("job {} {}{}{}", label_of(job), state, job.reason().empty() ? "" : ": ", job.reason());
}

void print_job(const proto::JobView& job) {
  const proto::JobSpec& spec = job.spec();
  Table facts;
  const auto add = [&](std::string label, std::string value, bool known = true) {
    if (known && !value.empty()) facts.add({std::move(label), std::move(value)});
  };
  const bool is_whole = !job.replicas().empty();
  add("job", fmt::format("{} ({})", label_of(job), spec.name()));
  add("id", std::to_string(job.id()), spec.has_replica() || spec.has_array());
  add("array", proto::format_ranges(job.array().shape().indices(), job.array().shape().limit()));
  add("state", std::string(name_of(job.state())) + (job.held() ? ", until `gpurota resume`" : ""));
  add("reason", job.reason());
  add("progress", describe_progress(job.progress()));
  add("exit code", exit_code_of(job));
  add("user", user_name(job.spec().owner()));
  add("account", spec.account());
  add("class", proto::name_of(spec.job_class()), !is_whole);
  add("parked when idle", spec.idle_s() > 0 ? "after " + duration_of(spec.idle_s()) : "never",
      spec.has_idle_s());
  add("terminal", fmt::format("`gpurota attach {}`", job.id()),
      spec.has_terminal() && !proto::has_ended(job.state()));
  add("needs", resources_of(job));
  add("host", job.host(), !is_whole);
  add("adopted", fmt::format("pid {}, which gpurota did not start", spec.adoption().pid()),
      spec.has_adoption());
  add("window", window_of(job));
  add("on preempt", proto::name_of(spec.on_preempt()), !is_whole);
  add("warning", warning_of(spec), !is_whole);
  add("priority", std::to_string(spec.priority()), spec.priority() != 0);
  add("after", after_of(spec));
  add("deadline", format_time(spec.deadline()), spec.deadline() != 0);
  add("submitted", format_time(job.submitted()));
  add("ended", format_time(job.ended()), job.ended() != 0);
  add("ran", duration_of(job.ran_s()), !job.has_array());
  add("GPU time", gpu_time_of(job), job.gpu_time().held_s() > 0);
  add("goodput", describe_goodput(goodput_from(job.goodput())));
  add("first kernel", "after " + duration_of(job.gpu_time().first_kernel_s()),
      job.gpu_time().has_first_kernel_s());
  add("time limit", duration_of(spec.time_limit_s()), spec.time_limit_s() != 0);
  add("restarts", std::to_string(job.restart_count()), job.restart_count() != 0);
  add("retries", fmt::format("{} of {} used", job.retries_used(), spec.retries()), spec.has_retries());
  add("command", shell_words({spec.argv().begin(), spec.argv().end()}));
  add("directory", spec.directory());
  add("log", spec.output(), !spec.has_adoption());
  add("checkpoints", "every " + duration_of(spec.checkpoint_every_s()), spec.checkpoint_every_s() > 0);
  for (const proto::ImageInfo& image : job.images()) add("image", describe_image(image));
  for (const std::string& note : job.notes()) add("note", note);
  for (const proto::Obstacle& obstacle : job.obstacles()) {
    add("obstacle", fmt::format("cannot be {}: {}", name_of(obstacle.rung()), obstacle.cause()));
  }
  facts.print();
  if (is_whole) return print_replicas(job);
  if (job.has_array()) print_members(job);
  if (!job.stints().empty()) print_stints(job);
}

int report_end(const proto::JobView& job) {
  if (job.state() != proto::STATE_COMPLETED) print_hint(describe_state(job));
  if (job.state() == proto::STATE_CANCELLED) return proto::kExitCancelled;
  if (job.state() == proto::STATE_TIMEOUT) return proto::kExitTimeLimit;
  if (job.has_exit_code()) return job.exit_code();
  return job.state() == proto::STATE_COMPLETED ? 0 : proto::kExitOwnFailure;
}

}  // namespace gpurota::cli
