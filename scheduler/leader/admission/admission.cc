#include "scheduler/leader/admission/admission.h"

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "proto/arrays.h"
#include "proto/names.h"
#include "scheduler/budgets/names.h"
#include "scheduler/leader/admission/fit.h"
#include "scheduler/leader/admission/log_paths.h"
#include "scheduler/leader/admission/spec_rules.h"
#include "scheduler/leader/jobs/idleness.h"

namespace gpurota::leader {
namespace {

using proto::JobSpec;

constexpr Seconds kDefaultWindow{15 * 60};
constexpr uint32_t kDefaultWeight = 50;
constexpr size_t kMostLiveJobs = 250000;

Result<std::string> choose_account(const Budgets& budgets, const std::string& asked, const Person& person) {
  if (asked.empty()) {
    const auto own = accounts_of(budgets, person);
    if (own.size() == 1) return own.front();
    if (own.empty()) return fail("{} is in no account; ask a manager to add you to the budgets", person.name);
    return fail("{} is in several accounts; choose one with -A: {}", person.name, some_of(own));
  }
  const auto account = find_account(budgets, asked);
  std::vector<std::string> leaves;
  if (!account || !budgets.is_leaf(*account)) {
    for (const auto& [path, budget] : budgets.accounts) {
      if (budgets.is_leaf(path) && (!account || is_below(path, *account))) leaves.push_back(path);
    }
  }
  if (!account)
    return fail("there is no account {}; the nearest is '{}'", in_quotes(asked), nearest(asked, leaves));
  if (!leaves.empty())
    return fail("account '{}' takes no jobs; choose one below it: {}", *account, some_of(leaves));
  if (is_member(budgets, *account, person)) return *account;
  const auto own = accounts_of(budgets, person);
  return fail("{} is not a member of account '{}'; ask its managers{}", person.name, *account,
              own.empty() ? "" : ", or use " + some_of(own));
}

/// Whether they exist is for `look_up_dependencies` to say.
Result<> admit_after(JobSpec& spec) {
  auto& after = *spec.mutable_after();
  if (after.size() > proto::kMostDependencies)
    return fail("--after names at most {} jobs; an array counts as one", proto::kMostDependencies);
  std::sort(after.begin(), after.end());
  after.erase(std::unique(after.begin(), after.end()), after.end());
  return {};
}

void fill_defaults(JobSpec& spec) {
  if (spec.name().empty()) spec.set_name(std::string(base_name(spec.argv(0)).substr(0, kLongestName)));
  if (!spec.has_gpus()) spec.set_gpus(1);
  if (!spec.has_signal()) spec.set_signal(SIGTERM);
  if (spec.job_class() == proto::CLASS_SERVE) spec.set_share_gpu(true);
  if (spec.share_gpu() && !spec.has_weight()) spec.set_weight(kDefaultWeight);
  if (!spec.has_min_runtime_s()) {
    spec.set_min_runtime_s(spec.job_class() == proto::CLASS_BATCH ? 0 : kDefaultWindow.count());
  }
  if (!spec.has_grace_s()) {
    spec.set_grace_s((spec.min_runtime_s() > 0 ? proto::kDefaultGrace : proto::kUnallocatedGrace).count());
  }
}

}  // namespace

Result<> check_room(const State& state, size_t jobs) {
  if (state.jobs.size() + jobs <= kMostLiveJobs) return {};
  return fail("the queue is full, at {} jobs; submit again when some have ended", kMostLiveJobs);
}

Person person_of(const proto::User& user) {
  return {user_name(user), {user.group_names().begin(), user.group_names().end()}};
}

Result<Admitted> admit(const State& state, const proto::User& caller, const JobSpec& asked) {
  TRY(check_room(state, 1));
  TRY(check_command(asked));
  Admitted admitted;
  Job& job = admitted.job = new_job(state, state.last_job_id + 1);

  JobSpec& spec = *job.mutable_spec() = asked;
  *spec.mutable_owner() = caller;
  spec.clear_replica();
  spec.clear_array();
  TRY(admit_after(spec));
  TRY(admit_interaction(spec));
  fill_defaults(spec);
  TRY(check_terms(spec));
  if (spec.has_adoption()) TRY(check_adoption(state, spec));
  spec.set_account(TRY(choose_account(state.budgets, asked.account(), person_of(caller))));
  TRY(check_fit(state, job));
  TRY(check_same(state, job));
  if (job.gang()) {
    if (spec.output().find("%n") != std::string::npos) job.set_output_pattern(spec.output());
    if (spec.on_preempt() == proto::ON_PREEMPT_SUSPEND) spec.set_on_preempt(proto::ON_PREEMPT_REQUEUE);
    admitted.notes.push_back(fmt::format(
        "job {} spans hosts: the command runs once on each, and it cannot be suspended{}", job.id(),
        spec.on_preempt() == proto::ON_PREEMPT_CANCEL
            ? ""
            : ", so when preempted it gets its --signal and later restarts from its own checkpoints"));
  }
  spec.set_output(spec.has_adoption() ? "/dev/null" : TRY(output_path(spec, job.id(), spec.output(), 0)));

  if (spec.min_runtime_s() == 0 && Seconds(spec.grace_s()) > proto::kUnallocatedGrace) {
    spec.set_grace_s(proto::kUnallocatedGrace.count());
    admitted.notes.push_back(fmt::format("an unallocated job's grace period is cut to {}",
                                         format_duration(proto::kUnallocatedGrace)));
  }
  return admitted;
}

}  // namespace gpurota::leader
