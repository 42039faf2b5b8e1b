// Hosts, their drains and their repairs as JSON, the same for the command line and the API.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/client.pb.h"
#include "scheduler/json/json.h"

namespace gpurota {

/// The name, or else the uid, in an `Outsider` or an `OutsideUse`.
template <class Record>
std::string user_of(const Record& record) {
  return record.user().empty() ? std::to_string(record.uid()) : record.user();
}
/// The rungs that work, from the cheapest.
std::vector<std::string_view> rungs_of(const proto::Abilities& abilities);
/// A GPU's own closure, or else its host's state.
std::string gpu_state(const proto::HostView& host, const proto::Gpu& gpu);

Json::Object diagnosis_json(const proto::Diagnosis& diagnosis);
Json::Object closure_json(const proto::Closure& closure);
Json host_json(const proto::HostView& host);
Json drain_json(const proto::DrainView& view);
Json repair_json(const proto::RepairView& view);

}  // namespace gpurota
