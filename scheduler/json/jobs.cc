#include "scheduler/json/jobs.h"

#include "base/hex.h"
#include "proto/arrays.h"
#include "proto/names.h"
#include "proto/replicas.h"
#include "scheduler/json/goodput.h"

namespace gpurota {

namespace {

using proto::name_of;

Json member_json(const proto::HostGpus& member) {
  return Json::Object{{"host", member.host()}, {"gpus", Json::array_of(member.gpus())}};
}

Json stint_json(const proto::Stint& stint) {
  return Json::Object{{"host", stint.host()},
                      {"gpus", Json::array_of(stint.gpus())},
                      {"began", or_null(stint.began())},
                      {"stopped", or_null(stint.stopped())},
                      {"ended_by", or_null(name_of(stint.ended_by()))},
                      {"reason", or_null(stint.reason())},
                      {"acquired", or_null(stint.acquired())},
                      {"released", or_null(stint.released())},
                      {"window_s", stint.window_s()},
                      {"window_cut_s", stint.window_cut_s()},
                      {"hardware_fault", stint.hardware_fault()},
                      {"lost_s", if_known(stint.has_lost_s(), stint.lost_s())},
                      {"members", Json::array_of(stint.members(), member_json)},
                      {"held_s", stint.held_s()},
                      {"ran_s", stint.ran_s()},
                      {"weight", or_null(stint.weight())},
                      {"sliced_s", stint.sliced_s()},
                      {"busy_s", if_known(stint.has_busy_s(), stint.busy_s())},
                      {"first_kernel_s", if_known(stint.has_first_kernel_s(), stint.first_kernel_s())}};
}

Json obstacle_json(const proto::Obstacle& obstacle) {
  return Json::Object{{"rung", name_of(obstacle.rung())}, {"cause", obstacle.cause()}};
}

/// Null unless it is a replica.
Json replica_json(const proto::JobView& job) {
  if (!job.spec().has_replica()) return {};
  const proto::Replica& replica = job.spec().replica();
  return Json::Object{{"name", proto::name_of(replica)}, {"job", std::to_string(replica.job())},
                      {"group", replica.group()},        {"index", replica.index()},
                      {"count", replica.count()},        {"port", proto::replica_port(job.id())}};
}

Json id_json(uint64_t id) { return std::to_string(id); }

/// Null unless it is a member of an array.
Json array_member_json(const proto::JobView& job) {
  if (!job.spec().has_array()) return {};
  const proto::ArrayMember& member = job.spec().array();
  return Json::Object{{"name", proto::label_of(job.id(), job.spec())},
                      {"job", id_json(member.job())},
                      {"index", member.index()}};
}

/// Null unless it is an array as a whole.
Json array_json(const proto::JobView& job) {
  if (!job.has_array()) return {};
  Json::Object members;
  for (const proto::ArrayView::Members& some : job.array().members())
    members.emplace_back(name_of(some.state()),
                         Json::array_of(proto::indices_in(some.indices()).value_or({})));
  const proto::ArrayShape& shape = job.array().shape();
  return Json::Object{{"indices", proto::format_ranges(shape.indices())},
                      {"limit", or_null(shape.limit())},
                      {"members", std::move(members)}};
}

}  // namespace

Json job_json(const proto::JobView& job) {
  const proto::JobSpec& spec = job.spec();
  const proto::GpuTime& time = job.gpu_time();
  return Json::Object{{"id", std::to_string(job.id())},
                      {"name", spec.name()},
                      {"user", user_name(job.spec().owner())},
                      {"uid", spec.owner().uid()},
                      {"account", spec.account()},
                      {"state", name_of(job.state())},
                      {"reason", or_null(job.reason())},
                      {"host", or_null(job.host())},
                      {"exit_code", if_known(job.has_exit_code(), job.exit_code())},
                      {"allocated", job.allocated()},
                      {"held", job.held()},
                      {"idle", job.idle()},
                      {"idle_s", if_known(spec.has_idle_s(), spec.idle_s())},
                      {"terminal", spec.has_terminal()},
                      {"class", name_of(spec.job_class())},
                      {"gpus", spec.gpus()},
                      {"gpu_type", or_null(spec.gpu_type())},
                      {"share_gpu", spec.share_gpu()},
                      {"gpu_memory_bytes", or_null(spec.gpu_memory_bytes())},
                      {"weight", or_null(spec.weight())},
                      {"adopted_pid", if_known(spec.has_adoption(), spec.adoption().pid())},
                      {"cpus", if_known(spec.has_cpus(), spec.cpus())},
                      {"memory_bytes", if_known(spec.has_memory_bytes(), spec.memory_bytes())},
                      {"required_host", or_null(spec.host())},
                      {"same", or_null(spec.same())},
                      {"min_runtime_s", spec.min_runtime_s()},
                      {"time_limit_s", or_null(spec.time_limit_s())},
                      {"on_preempt", name_of(spec.on_preempt())},
                      {"signal", spec.signal()},
                      {"grace_s", spec.grace_s()},
                      {"priority", spec.priority()},
                      {"deadline", or_null(spec.deadline())},
                      {"command", Json::array_of(spec.argv())},
                      {"directory", spec.directory()},
                      {"output", spec.output()},
                      {"submitted", job.submitted()},
                      {"ended", or_null(job.ended())},
                      {"ran_s", job.ran_s()},
                      {"held_s", time.held_s()},
                      {"sliced_s", time.sliced_s()},
                      {"busy_s", if_known(time.has_busy_s(), time.busy_s())},
                      {"first_kernel_s", if_known(time.has_first_kernel_s(), time.first_kernel_s())},
                      {"restart_count", job.restart_count()},
                      {"goodput", goodput_json(goodput_from(job.goodput()))},
                      {"retries", if_known(spec.has_retries(), spec.retries())},
                      {"retries_used", job.retries_used()},
                      {"replica", replica_json(job)},
                      {"replicas", Json::array_of(job.replicas(), job_json)},
                      {"array", array_json(job)},
                      {"array_member", array_member_json(job)},
                      {"after", Json::array_of(spec.after(), id_json)},
                      {"awaited", Json::array_of(job.awaited(), id_json)},
                      {"checkpoint_every_s", or_null(spec.checkpoint_every_s())},
                      {"images", Json::array_of(job.images(), image_json)},
                      {"progress", progress_json(job.progress())},
                      {"notes", Json::array_of(job.notes())},
                      {"obstacles", Json::array_of(job.obstacles(), obstacle_json)},
                      {"stints", Json::array_of(job.stints(), stint_json)}};
}

Json::Object image_json(const proto::ImageInfo& image) {
  return {{"number", image.number()},
          {"made", or_null(image.made())},
          {"ran_s", image.ran_s()},
          {"bytes", image.bytes()},
          {"written_bytes", image.written_bytes()},
          {"current", image.current()},
          {"local", image.local()},
          {"shared", !image.tier().empty()},
          {"digest", or_null(hex(image.digest()))}};
}

Json progress_json(const proto::Progress& progress) {
  if (progress.doing().empty()) return {};
  return Json::Object{{"doing", progress.doing()},
                      {"done_bytes", progress.done_bytes()},
                      {"total_bytes", or_null(progress.total_bytes())}};
}

}  // namespace gpurota
