#include "scheduler/leader/connections/access.h"

#include <algorithm>

#include "base/ranges.h"

namespace gpurota::leader {
namespace {

using proto::Request;

bool is_named_operator(const Config& config, const Origin& origin, const proto::User& user) {
  if (origin.remote && !config.operator_hosts.empty() && !contains(config.operator_hosts, origin.host))
    return false;
  return std::any_of(config.operators.begin(), config.operators.end(), [&](const std::string& entry) {
    return entry.starts_with('@') ? contains(user.group_names(), entry.substr(1)) : entry == user.name();
  });
}

/// Whether it shows no more than every user may see. A kind that is not listed here is taken to need more.
bool is_public(const Request& request) {
  switch (request.kind_case()) {
    case Request::kListJobs:
    case Request::kShow:
    case Request::kWait:
    case Request::kListHosts:
    case Request::kWhy:
    case Request::kShare:
    case Request::kOverview:
    case Request::kGoodput:
    case Request::kActivity:
    case Request::kListHistory:
    case Request::kShowBudgets:
    case Request::kListRevisions:
    case Request::kListImages:
    case Request::kListEvents:
    case Request::kAwaitEvent:
      return true;
    case Request::kHostOrder:
      return request.host_order().action() == proto::HostOrder::LOOK;
    case Request::kRepair:
      return request.repair().action() == proto::RepairCommand::LOOK;
    case Request::kClusterOrder:
      return request.cluster_order().action() == proto::ClusterOrder::LIST;
    default:
      return false;
  }
}

bool tends_own_host(const Origin& origin, const proto::HostOrder& order) {
  const bool mild = order.action() == proto::HostOrder::CORDON || order.action() == proto::HostOrder::DRAIN ||
                    order.action() == proto::HostOrder::UNCORDON;
  const auto own = [&](const proto::Target& target) { return target.host() == origin.host; };
  return mild && !order.targets().empty() && std::all_of(order.targets().begin(), order.targets().end(), own);
}

}  // namespace

Result<> authorise(const Config& config, const Origin& origin, Request& request) {
  // A request with no caller reads as root's, and so is treated as root's.
  proto::User& caller = *request.mutable_caller();
  caller.set_is_operator((!origin.remote && caller.is_operator()) ||
                         is_named_operator(config, origin, caller));
  if (caller.uid() == kNoId || caller.gid() == kNoId)
    return fail("{} is not a valid user or group id", kNoId);
  if (is_public(request)) return {};

  const proto::JobSpec& spec = request.submit().spec();
  if (origin.remote && spec.has_adoption() && spec.host() != origin.host)
    return fail("{} can adopt only its own processes", origin.host);
  if (caller.uid() == 0 && tends_own_host(origin, request.host_order())) caller.set_is_operator(true);
  if ((request.has_host_order() || request.has_cluster_order() || request.has_repair()) &&
      !caller.is_operator()) {
    return fail(
        "only an operator may do that: root on the leader's host, or one of the `operators` in the leader's "
        "configuration; root may also drain its own host");
  }
  const bool runs_code = request.has_submit() || request.has_submit_groups() || request.has_preview();
  if (origin.remote && caller.uid() == 0 && !config.allow_remote_root &&
      (runs_code || !caller.is_operator())) {
    return fail(
        "root on {} is not trusted as the cluster's root; do this as an ordinary user, or set "
        "`allow_remote_root` in the leader's configuration",
        origin.host);
  }
  return {};
}

}  // namespace gpurota::leader
