#include "scheduler/json/hosts.h"

#include <algorithm>

#include "base/ranges.h"
#include "base/text.h"
#include "proto/names.h"

namespace gpurota {

namespace {

Json check_json(const proto::Check& check) {
  return Json::Object{{"name", check.name()},
                      {"ok", check.ok()},
                      {"detail", check.detail()},
                      {"consequence", or_null(check.consequence())},
                      {"remedy", or_null(check.remedy())}};
}

Json outsider_json(const proto::Outsider& outsider) {
  return Json::Object{{"gpu", outsider.gpu()},         {"pid", outsider.pid()},
                      {"uid", outsider.uid()},         {"user", user_of(outsider)},
                      {"command", outsider.command()}, {"since", or_null(outsider.since())}};
}

Json ailment_json(const proto::Ailment& ailment) {
  return Json::Object{{"source", ailment.source()},
                      {"gpu", or_null(ailment.gpu())},
                      {"action", lower_case(proto::Ailment::Action_Name(ailment.action()))},
                      {"detail", ailment.detail()},
                      {"since", or_null(ailment.since())}};
}

Json use_json(const proto::OutsideUse& use) {
  return Json::Object{
      {"uid", use.uid()}, {"user", user_of(use)}, {"held_s", use.held_s()}, {"busy_s", use.busy_s()}};
}

Json tenants_json(const proto::HostView& host, const proto::Gpu& gpu) {
  Json::Array tenants;
  for (const proto::Tenant& tenant : host.tenants()) {
    if (tenant.gpu() != gpu.uuid()) continue;
    tenants.emplace_back(Json::Object{{"job", std::to_string(tenant.job())},
                                      {"user", tenant.user()},
                                      {"weight", tenant.weight()},
                                      {"gpu_memory_bytes", tenant.gpu_memory_bytes()}});
  }
  return tenants;
}

Json reason_json(const proto::HostView& host) {
  std::vector<std::string> reasons;
  for (const proto::Closure& closure : host.closures()) {
    const bool counts = !closure.target().has_gpu() || closure.state() == proto::HOST_REPAIRING;
    if (counts && !closure.reason().empty() && !contains(reasons, closure.reason()))
      reasons.push_back(closure.reason());
  }
  return or_null(join(reasons, "; "));
}

Json labels_json(const proto::HostInfo& host) {
  Json::Object labels;
  for (const proto::Label& label : host.labels()) labels.emplace_back(label.name(), label.value());
  return labels;
}

Json gpus_json(const proto::HostView& host) {
  Json::Array gpus;
  for (int i = 0; i < host.info().gpus_size(); ++i) {
    const proto::Gpu& gpu = host.info().gpus(i);
    const uint64_t holder = i < host.holders_size() ? host.holders(i) : 0;
    gpus.emplace_back(Json::Object{{"index", gpu.index()},
                                   {"uuid", gpu.uuid()},
                                   {"state", gpu_state(host, gpu)},
                                   {"model", gpu.model()},
                                   {"type", gpu.type()},
                                   {"memory_bytes", gpu.memory_bytes()},
                                   {"pci_bus_id", or_null(gpu.pci_bus_id())},
                                   {"nearness", Json::array_of(gpu.nearness())},
                                   {"job", holder != 0 ? Json(std::to_string(holder)) : Json()},
                                   {"tenants", tenants_json(host, gpu)}});
  }
  return gpus;
}

Json leaver_json(const proto::Leaver& job) {
  return Json::Object{{"id", std::to_string(job.job())},
                      {"user", job.user()},
                      {"state", proto::name_of(job.state())},
                      {"protected_until", or_null(job.protected_until())},
                      {"loses_state", or_null(job.loses_state())},
                      {"waits_for", or_null(job.reason())},
                      {"stuck", job.stuck()}};
}

Json event_json(const proto::RepairEvent& event) {
  return Json::Object{{"at", event.at()}, {"what", event.what()}};
}

}  // namespace

std::vector<std::string_view> rungs_of(const proto::Abilities& abilities) {
  std::vector<std::string_view> rungs{"pause"};
  if (abilities.park()) rungs.emplace_back("park");
  if (abilities.store()) rungs.emplace_back("store");
  rungs.emplace_back("requeue");
  return rungs;
}

std::string gpu_state(const proto::HostView& host, const proto::Gpu& gpu) {
  if (host.state() == proto::HOST_UNREACHABLE || host.state() == proto::HOST_FENCED)
    return proto::name_of(host.state());
  for (const proto::Closure& closure : host.closures()) {
    if (closure.target().has_gpu() && closure.target().gpu() == gpu.index())
      return proto::name_of(closure.state());
  }
  if (host.state() != proto::HOST_REPAIRING) return proto::name_of(host.state());
  // That may be for the sake of another GPU.
  proto::HostState shown = proto::HOST_READY;
  for (const proto::Closure& closure : host.closures()) {
    if (!closure.target().has_gpu()) shown = std::max(shown, closure.state());
  }
  return proto::name_of(shown);
}

Json::Object diagnosis_json(const proto::Diagnosis& diagnosis) {
  const proto::Abilities& can = diagnosis.abilities();
  return {{"rungs", Json::array_of(rungs_of(can))},
          {"abilities", Json::Object{{"cgroups", can.cgroups()},
                                     {"namespaces", can.namespaces()},
                                     {"device_filter", can.device_filter()},
                                     {"park", can.park()},
                                     {"store", can.store()},
                                     {"move", can.move()}}},
          {"checks", Json::array_of(diagnosis.checks(), check_json)}};
}

Json::Object closure_json(const proto::Closure& closure) {
  const proto::Target& target = closure.target();
  return {{"host", target.host()},
          {"gpu", if_known(target.has_gpu(), target.gpu())},
          {"state", proto::name_of(closure.state())},
          {"reason", or_null(closure.reason())},
          {"by", or_null(closure.by())},
          {"since", or_null(closure.since())},
          {"generation", or_null(closure.generation())}};
}

Json host_json(const proto::HostView& host) {
  const proto::HostInfo& info = host.info();
  Json::Object members{{"name", info.name()},
                       {"state", proto::name_of(host.state())},
                       {"reason", reason_json(host)},
                       {"closures", Json::array_of(host.closures(), closure_json)},
                       {"spare", host.spare()},
                       {"labels", labels_json(info)},
                       {"ailments", Json::array_of(host.status().ailments(), ailment_json)},
                       {"hooks", Json::array_of(info.hooks())},
                       {"gpus", gpus_json(host)},
                       {"observing", info.observing()},
                       {"outsiders", Json::array_of(host.status().outsiders(), outsider_json)},
                       {"use", Json::array_of(host.status().use(), use_json)},
                       {"cpus", info.cpus()},
                       {"memory_bytes", info.memory_bytes()},
                       {"driver_version", info.driver_version()},
                       {"agent_version", info.agent_version()}};
  for (auto& member : diagnosis_json(info.diagnosis())) members.push_back(std::move(member));
  return members;
}

Json drain_json(const proto::DrainView& view) {
  Json::Object members = closure_json(view.closure());
  members.emplace_back("empty_at", or_null(view.empty_at()));
  members.emplace_back("jobs", Json::array_of(view.jobs(), leaver_json));
  members.emplace_back("notes", Json::array_of(view.notes()));
  return members;
}

Json repair_json(const proto::RepairView& view) {
  return Json::Object{{"host", view.target().host()},
                      {"gpu", if_known(view.target().has_gpu(), view.target().gpu())},
                      {"stage", view.stage()},
                      {"rolling", view.rolling()},
                      {"reason", or_null(view.reason())},
                      {"since", or_null(view.since())},
                      {"history", Json::array_of(view.history(), event_json)}};
}

}  // namespace gpurota
