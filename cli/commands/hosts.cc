// hosts: what each host has, and who uses it.
#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/hosts/targets.h"
#include "cli/output.h"
#include "cli/views/host.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

int gpus_in_use(const proto::HostView& host) {
  std::set<std::string> used;
  for (int i = 0; i < std::min(host.holders_size(), host.info().gpus_size()); ++i) {
    if (host.holders(i) != 0) used.insert(host.info().gpus(i).uuid());
  }
  for (const proto::Outsider& outsider : host.status().outsiders()) used.insert(outsider.gpu());
  return static_cast<int>(used.size());
}

std::string state_text(const proto::HostView& host) {
  if (host.info().observing() && host.state() == proto::HOST_READY) return "observing";
  return proto::name_of(host.state()) + (host.spare() ? ", spare" : "");
}

std::string labels_text(const proto::HostInfo& host) {
  std::vector<std::string> words;
  for (const proto::Label& label : host.labels()) words.push_back(label.name() + "=" + label.value());
  return join(words, ",");
}

void print_hosts(const proto::HostList& list) {
  const bool labelled =
      std::any_of(list.hosts().begin(), list.hosts().end(),
                  [](const proto::HostView& host) { return !host.info().labels().empty(); });
  std::vector<std::string> headings{"HOST",    "STATE",  ">IN USE", ">CPUS",
                                    ">MEMORY", "DRIVER", "RUNGS",   "GPUS"};
  if (labelled) headings.emplace_back("LABELS");
  Table table(std::move(headings));
  for (const proto::HostView& host : list.hosts()) {
    const proto::HostInfo& info = host.info();
    std::vector<std::string> row{info.name(),
                                 state_text(host),
                                 fmt::format("{}/{}", gpus_in_use(host), info.gpus_size()),
                                 fmt::format("{:g}", info.cpus()),
                                 format_size({info.memory_bytes()}),
                                 info.driver_version(),
                                 join(rungs_of(info.diagnosis().abilities()), ","),
                                 describe_gpus(info)};
    if (labelled) row.push_back(labels_text(info));
    table.add(std::move(row));
  }
  table.print();
}

using Rows = std::vector<std::vector<std::string>>;

void print_if_any(std::vector<std::string> headings, const Rows& rows) {
  if (rows.empty()) return;
  Table table(std::move(headings));
  for (const auto& row : rows) table.add(row);
  print("\n" + table.render());
}

std::string label_of(const proto::HostView& host, const proto::Gpu& gpu) {
  return fmt::format("{}:{}", host.info().name(), gpu.index());
}

void print_closures(const proto::HostList& list) {
  Rows rows;
  for (const proto::HostView& host : list.hosts()) {
    for (const proto::Closure& closure : host.closures()) {
      rows.push_back({name_of(closure.target()), proto::name_of(closure.state()), closure.by(),
                      format_time(closure.since()), closure.reason()});
    }
  }
  print_if_any({"CLOSED", "STATE", "BY", "SINCE", "REASON"}, rows);
}

void print_tenants(const proto::HostList& list) {
  Rows rows;
  for (const proto::HostView& host : list.hosts()) {
    for (const proto::Gpu& gpu : host.info().gpus()) {
      for (const proto::Tenant& tenant : host.tenants()) {
        if (tenant.gpu() != gpu.uuid()) continue;
        rows.push_back({label_of(host, gpu), std::to_string(tenant.job()), tenant.user(),
                        fmt::format("{}%", tenant.weight()), format_size({tenant.gpu_memory_bytes()})});
      }
    }
  }
  print_if_any({"SHARED GPU", ">JOB", "USER", ">WEIGHT", ">GPU MEMORY"}, rows);
}

void print_outsiders(const proto::HostList& list) {
  Rows rows;
  for (const proto::HostView& host : list.hosts()) {
    for (const proto::Gpu& gpu : host.info().gpus()) {
      for (const proto::Outsider& outsider : host.status().outsiders()) {
        if (outsider.gpu() != gpu.uuid()) continue;
        rows.push_back({label_of(host, gpu), std::to_string(outsider.pid()), user_of(outsider),
                        format_time(outsider.since()), outsider.command()});
      }
    }
  }
  print_if_any({"OUTSIDER ON", ">PID", "USER", "SINCE", "COMMAND"}, rows);
}

void print_outside_use(const proto::HostList& list) {
  std::map<std::string, std::pair<double, double>> by_user;
  for (const proto::HostView& host : list.hosts()) {
    for (const proto::OutsideUse& use : host.status().use()) {
      auto& [held, busy] = by_user[user_of(use)];
      held += use.held_s();
      busy += use.busy_s();
    }
  }
  Rows rows;
  for (const auto& [user, seconds] : by_user)
    rows.push_back({user, gpu_hours(seconds.first), gpu_hours(seconds.second)});
  print_if_any({"USER OUTSIDE JOBS", ">GPU-HOURS HELD", ">GPU-HOURS BUSY"}, rows);
}

Result<int> hosts(const Arguments& arguments) {
  const proto::HostList list = TRY(TRY(Client::connect()).hosts());
  if (arguments.has("--json")) {
    print_items(Json::array_of(list.hosts(), host_json));
    return 0;
  }
  print_hosts(list);
  print_closures(list);
  print_tenants(list);
  print_outsiders(list);
  print_outside_use(list);
  return 0;
}

}  // namespace

Command hosts_command() {
  return {.name = "hosts",
          .summary = "list the hosts, their GPUs and rungs, and who uses them",
          .options = {kJsonOption},
          .run = hosts,
          .examples =
              "  gpurota hosts\n"
              "  gpurota hosts --json"};
}

}  // namespace gpurota::cli
