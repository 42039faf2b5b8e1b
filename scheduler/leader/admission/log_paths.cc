#include "scheduler/leader/admission/log_paths.h"

#include <algorithm>
#include <map>

#include "proto/names.h"

namespace gpurota::leader {
namespace {

constexpr size_t kLongestPath = 4095;

}  // namespace

Result<std::string> output_path(const proto::JobSpec& spec, JobId id, const std::string& asked,
                                uint32_t rank) {
  const std::string pattern = asked.empty() ? "gpurota-%j.out" : asked;
  std::string name = spec.name();
  std::replace(name.begin(), name.end(), '/', '_');
  std::map<char, std::string> fields{{'j', std::to_string(id)},
                                     {'x', name},
                                     {'u', user_name(spec.owner())},
                                     {'n', std::to_string(rank)},
                                     {'%', "%"}};
  if (spec.has_array()) {
    fields['A'] = std::to_string(spec.array().job());
    fields['a'] = std::to_string(spec.array().index());
  }
  std::string path;
  if (!pattern.starts_with('/')) path = spec.directory() + (spec.directory().ends_with('/') ? "" : "/");
  for (size_t i = 0; i < pattern.size() && path.size() <= kLongestPath; ++i) {
    if (pattern[i] == '%' && fields.contains(pattern[i + 1])) {
      path += fields.at(pattern[++i]);
    } else {
      path += pattern[i];
    }
  }
  if (path.size() > kLongestPath) return fail("the log's path is longer than {} bytes", kLongestPath);
  return path;
}

std::string log_of(const Job& job, uint32_t rank) {
  if (job.output_pattern().empty()) return job.spec().output();
  return output_path(job.spec(), job.id(), job.output_pattern(), rank).value_or(job.spec().output());
}

}  // namespace gpurota::leader
