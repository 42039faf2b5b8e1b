#include "cli/views/queue.h"

#include <map>
#include <string>
#include <utility>

#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/views/job.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

struct QueueRow {
  std::string label;
  const proto::JobView* job = nullptr;
};

std::vector<QueueRow> fold_arrays(const std::vector<proto::JobView>& jobs) {
  std::vector<QueueRow> rows;
  std::map<std::pair<uint64_t, std::string_view>, std::pair<size_t, proto::Indices>> folds;
  for (const proto::JobView& job : jobs) {
    const proto::ArrayMember& member = job.spec().array();
    if (job.spec().has_array() && job.state() == proto::STATE_PENDING && job.host().empty()) {
      const auto [fold, is_new] =
          folds.try_emplace({member.job(), job.reason()}, rows.size(), proto::Indices());
      fold->second.second.push_back(member.index());
      if (!is_new) continue;
    }
    rows.push_back({label_of(job), &job});
  }
  for (const auto& [key, fold] : folds) {
    const auto& [position, indices] = fold;
    if (indices.size() == 1) continue;
    QueueRow& row = rows[position];
    const uint32_t limit = row.job->spec().array().limit();
    row.label = fmt::format("{}_[{}{}]", key.first, some_of(proto::ranges_of(indices)),
                            limit > 0 ? fmt::format("%{}", limit) : "");
  }
  return rows;
}

}  // namespace

void print_queue(const std::vector<proto::JobView>& jobs) {
  Table table({">JOB", "NAME", "USER", "ACCOUNT", "STATE", ">GPUS", ">WINDOW", ">RAN", "HOST", "REASON"});
  for (const QueueRow& row : fold_arrays(jobs)) {
    const proto::JobView& job = *row.job;
    const proto::JobSpec& spec = job.spec();
    table.add({row.label, spec.name(), user_name(job.spec().owner()), spec.account(),
               std::string(proto::name_of(job.state())), gpus_of(job),
               job.allocated() ? format_duration(Seconds(spec.min_runtime_s())) : "",
               format_duration(Seconds(job.ran_s())), job.host(), job.reason()});
  }
  table.print();
}

}  // namespace gpurota::cli
