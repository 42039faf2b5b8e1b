// Showing and changing the budgets, and loading them at the start.
#include "base/files.h"
#include "base/log.h"
#include "proto/names.h"
#include "scheduler/budgets/format.h"
#include "scheduler/budgets/names.h"
#include "scheduler/budgets/parse.h"
#include "scheduler/leader/admission/admission.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/requests/requests.h"

namespace gpurota::leader {
namespace {

constexpr size_t kLongestComment = 4096;
/// A revision is sent in one frame.
constexpr Bytes kLargestRevision = mebibytes(12);

/// What the author of a change may not have meant.
void add_notes(const State& state, const Budgets& next, proto::BudgetRevision& revision) {
  std::map<std::string, int> stranded;
  for (const auto& [id, job] : state.jobs) {
    const std::string& account = job.spec().account();
    if (state.budgets.is_leaf(account) && !next.is_leaf(account)) ++stranded[account];
  }
  for (const auto& [account, count] : stranded) {
    revision.add_notes(
        fmt::format("account '{}' no longer takes jobs; the {} that it has will go on, unallocated once any "
                    "window has ended",
                    account, count));
  }
  for (const auto& [type, rate] : next.charge_rates) {
    bool exists = state.hosts.empty() || state.budgets.charge_rates.contains(type);
    for (const auto& [name, host] : state.hosts) {
      for (const policy::GpuSpec& gpu : host.gpus) exists = exists || is_gpu_type(gpu.type, type);
    }
    if (!exists)
      revision.add_notes(fmt::format("no host has a GPU of type {} to charge for", in_quotes(type)));
  }
}

Result<proto::BudgetRevision> next_revision(const State& state, const Budgets& next,
                                            const std::vector<BudgetChange>& changes) {
  proto::BudgetRevision revision;
  revision.set_revision(state.budgets_revision + 1);
  revision.set_applied(state.wall);
  revision.set_text(format_budgets(next, revision.revision()));
  for (const BudgetChange& change : changes) {
    proto::BudgetChange& added = *revision.add_changes();
    added.set_account(change.account);
    added.set_key(change.key);
    added.set_before(change.before);
    added.set_after(change.after);
  }
  add_notes(state, next, revision);
  if (revision.ByteSizeLong() > kLargestRevision.count)
    return fail("the change is too large; make it in steps");
  // The next leader starts from this text, so it must never be one that cannot be read.
  TRY(parse_budgets(revision.text(), "the budgets as `budgets show` would print them"));
  return revision;
}

void answer_revision(State& state, Ticket ticket, proto::BudgetRevision revision) {
  revision.clear_text();
  *state.answer(ticket).mutable_budgets() = std::move(revision);
}

double cluster_worth(const State& state, const Budgets& budgets) {
  double worth = 0;
  for (const auto& [name, host] : state.hosts) {
    for (const policy::GpuSpec& gpu : host.gpus) worth += budgets.charge_rate(gpu.type);
  }
  return worth;
}

void adopt(State& state, Budgets next, uint64_t revision) {
  // New rates revalue past usage, so what was owed must follow, or the difference would pass for a debt.
  if (const double before = cluster_worth(state, state.budgets);
      before > 0 && next.charge_rates != state.budgets.charge_rates) {
    save_owed(state);
    state.ledger.scale_owed(cluster_worth(state, next) / before);
  }
  const bool revalues =
      next.lookback != state.budgets.lookback || next.charge_rates != state.budgets.charge_rates;
  state.budgets = std::move(next);
  state.budgets_revision = revision;
  // A restart would count past usage by the new terms, so do the same now.
  if (revalues) return rebuild_policy(state);
  tell_budgets(state);
}

}  // namespace

Result<> load_budgets(State& state, const std::string& seed_path) {
  state.budgets = default_budgets();
  if (const auto latest = state.ledger.latest_budgets()) {
    state.budgets = TRY(parse_budgets(latest->text(), "the ledger's budgets"));
    state.budgets_revision = latest->revision();
    return {};
  }
  if (seed_path.empty()) return {};
  Budgets seed =
      spelled_like(state.budgets, TRY(parse_budgets(TRY(read_file(seed_path, kMaxBudgetsFile)), seed_path)));
  auto revision = TRY(next_revision(state, seed, changes_between(state.budgets, seed)));
  revision.set_comment("read from " + seed_path + " when the leader started");
  state.ledger.add_budgets(revision, "");
  announce_budgets(state, revision);
  state.budgets = std::move(seed);
  state.budgets_revision = revision.revision();
  return {};
}

Result<> show_budgets(State& state, Ticket ticket, const proto::ShowBudgets& request) {
  const uint64_t number = request.has_revision() ? request.revision() : state.budgets_revision;
  if (number > state.budgets_revision) {
    return fail("there is no revision {}; the latest is {}", number, state.budgets_revision);
  }
  proto::BudgetRevision revision = state.ledger.budgets(number).value_or(proto::BudgetRevision());
  if (number == 0) revision.set_text(format_budgets(default_budgets(), 0));
  revision.clear_changes();
  revision.clear_notes();
  *state.answer(ticket).mutable_budgets() = std::move(revision);
  return {};
}

Result<> apply_budgets(State& state, Ticket ticket, const proto::User& caller,
                       const proto::ApplyBudgets& request) {
  if (request.token().size() > kLongestToken) return fail("the request's token is too long");
  if (auto first = state.ledger.budgets_by_token(caller.uid(), request.token())) {
    answer_revision(state, ticket, *std::move(first));
    return {};
  }
  const std::vector<std::string> managed = managed_by(state.budgets, person_of(caller));
  if (!caller.is_operator() && managed.empty()) {
    return fail("{} manages no account; only managers and operators may change the budgets",
                user_name(caller));
  }
  if (request.comment().size() > kLongestComment)
    return fail("a comment is at most {} bytes", kLongestComment);
  const BudgetsFile file = TRY(parse_budgets_file(request.text(), request.file_name()));
  Budgets next = spelled_like(state.budgets, file.budgets);
  const auto changes = changes_between(state.budgets, next);
  if (changes.empty()) {
    state.answer(ticket).mutable_budgets()->set_revision(state.budgets_revision);
    return {};
  }
  if (file.revision && *file.revision != state.budgets_revision) {
    return fail(
        "{} is stale: it was made from revision {}, but the budgets are at revision {}; make your change "
        "again "
        "in the output of `gpurota budgets show`",
        request.file_name(), *file.revision, state.budgets_revision);
  }
  if (!caller.is_operator()) TRY(check_managed(changes, managed));

  auto revision = TRY(next_revision(state, next, changes));
  revision.set_user(user_name(caller));
  revision.set_uid(caller.uid());
  revision.set_comment(request.comment());
  if (!request.check_only()) {
    log::info("{} applies budgets revision {}", revision.user(), revision.revision());
    state.ledger.add_budgets(revision, request.token());
    announce_budgets(state, revision);
    adopt(state, std::move(next), revision.revision());
  }
  answer_revision(state, ticket, std::move(revision));
  return {};
}

Result<> list_revisions(State& state, Ticket ticket, const proto::ListRevisions& request) {
  proto::RevisionList& list = *state.answer(ticket).mutable_revisions();
  uint64_t number = request.after();
  for (size_t bytes = 0; number < state.budgets_revision && bytes < kPageBytes;) {
    proto::BudgetRevision& revision = *list.add_revisions();
    revision = state.ledger.budgets(++number).value_or(proto::BudgetRevision());
    bytes += revision.ByteSizeLong();
    revision.clear_text();
  }
  list.set_more(number < state.budgets_revision);
  return {};
}

}  // namespace gpurota::leader
