#include "cli/job/names.h"

#include <algorithm>

#include "base/spelling.h"
#include "base/text.h"
#include "cli/client.h"
#include "proto/replicas.h"

namespace gpurota::cli {

namespace {

constexpr size_t kLongestIndices = 40;

/// The ids, by rising index, of what follows the `_` in `7_3` or `7_[0-9,20]`.
Result<std::vector<uint64_t>> member_ids(Client& client, uint64_t array, std::string_view indices) {
  if (indices.starts_with('[') && indices.ends_with(']')) indices = indices.substr(1, indices.size() - 2);
  const proto::Indices wanted = TRY(proto::indices_in(TRY(or_refuse(proto::parse_array(indices))).indices()));
  const proto::JobView view = TRY(client.show(array));
  if (!view.has_array()) return refuse("job {0} is not an array; name it as {0}", array);
  const proto::IndexRanges& ranges = view.array().shape().indices();
  const proto::Indices all = TRY(proto::indices_in(ranges));
  std::vector<uint64_t> ids;
  for (const uint32_t index : wanted) {
    const auto found = std::ranges::lower_bound(all, index);
    if (found == all.end() || *found != index)
      return refuse("array {} has no member {}; it has {}", array, index, some_of(ranges));
    ids.push_back(array + 1 + (found - all.begin()));
  }
  return ids;
}

Result<uint64_t> job_or_replica(std::string_view name_as_typed) {
  const std::string typed = lower_case(trim(name_as_typed));
  const size_t dot = typed.find('.');
  const auto id = parse_number<uint64_t>(std::string_view(typed).substr(0, dot));
  if (!id) return refuse("'{}' is not a job id; `gpurota queue` lists them", name_as_typed);
  if (dot == std::string::npos) return *id;
  const proto::JobView whole = TRY(TRY(Client::connect()).show(*id));
  if (whole.replicas().empty()) return refuse("job {} has no replicas; name it as {}", *id, *id);
  std::vector<std::string> names;
  for (const proto::JobView& job : whole.replicas()) {
    const proto::Replica& replica = job.spec().replica();
    names.push_back(proto::name_of(replica));
    const std::string name = lower_case(names.back());
    if (name == typed || (replica.count() == 1 && name == typed + ".0")) return job.id();
  }
  return refuse("there is no replica {}; the nearest is {}", in_quotes(typed), nearest(typed, names));
}

}  // namespace

Result<std::vector<uint64_t>> named_jobs(std::string_view name) {
  const std::string_view typed = trim(name);
  const size_t bar = typed.find('_');
  const auto array = parse_number<uint64_t>(typed.substr(0, bar));
  if (bar == std::string_view::npos || !array) return std::vector{TRY(job_or_replica(name))};
  Client client = TRY(Client::connect());
  return member_ids(client, *array, typed.substr(bar + 1));
}

Result<uint64_t> named_job(std::string_view name) {
  const std::vector<uint64_t> ids = TRY(named_jobs(name));
  if (ids.size() > 1)
    return refuse("{} is several jobs; name one of them, or the whole array", in_quotes(name));
  return ids.front();
}

Result<uint64_t> named_job(const Arguments& arguments) {
  return named_job(arguments.all(kJobArgument.names).back());
}

std::string label_of(const proto::JobView& job) { return proto::label_of(job.id(), job.spec()); }

std::string some_of(const proto::IndexRanges& ranges) {
  const std::string all = proto::format_ranges(ranges);
  return all.size() <= kLongestIndices ? all : all.substr(0, all.rfind(',', kLongestIndices)) + ",...";
}

}  // namespace gpurota::cli
