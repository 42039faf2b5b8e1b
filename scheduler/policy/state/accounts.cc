#include "scheduler/policy/state/accounts.h"

#include <algorithm>
#include <cmath>

namespace gpurota::policy {
namespace {

/// Savings can be spent within this part of a lookback, but at no more than so many times the entitlement.
constexpr double kSpendingInLookbacks = 1.0 / 16;
constexpr double kMostSavings = 3;

/// The balance after `seconds`. Of what the account holds beyond its due, only the part `contested` was
/// owed to others; the rest is surplus, which pays off what it is owed but makes no debt.
double next_balance(const Account& account, double contested, double seconds) {
  const double held = account.charged.worth;
  const double balance = account.balance;
  const double plain = balance + (account.owed_rate - held) * seconds;
  if (held > account.owed_rate) {
    const double floor = std::min(balance, 0.0);
    return plain >= 0 ? plain : floor + contested * (plain - floor);
  }
  // Entitlement that it leaves unused pays off a debt, but cannot be saved up.
  return std::max(plain, std::min(0.0, balance + (account.entitled - held) * seconds));
}

}  // namespace

double owed_rate(const Account& account) {
  return account.funded ? std::min(account.entitled, account.demand.worth) : 0;
}

Accounts::Accounts(const Budgets& budgets, Time now)
    : lookback_{now - budgets.lookback, now}, owed_taken_(now) {
  named("");
  set_budgets(budgets);
}

void Accounts::set_budgets(const Budgets& budgets) {
  budgets_ = budgets;
  lookback_.from = std::max(lookback_.from, lookback_.to - budgets_.lookback);
  apply_budgets();
}

void Accounts::apply_budgets() {
  const Time now = lookback_.to;
  for (const auto& [path, budget] : budgets_.accounts) named(path);
  tree_.assign(all_.size(), {});
  std::vector<double> shares_below(all_.size());
  next_change_ = kNever;
  has_caps_ = false;
  for (Account* account : all_) {
    const auto found = budgets_.accounts.find(account->path);
    account->in_budgets = account->parent != nullptr && found != budgets_.accounts.end();
    account->leaf = account->in_budgets && budgets_.is_leaf(account->path);
    account->share = 0;
    account->cap.reset();
    if (!account->in_budgets) continue;
    const AccountBudget& budget = found->second;
    account->share = budget.share_at(now);
    if (const auto hours = budget.cap_gpu_hours_at(now)) account->cap = *hours * 3600;
    has_caps_ = has_caps_ || account->cap.has_value();
    for (const Grant& grant : budget.grants) {
      if (grant.until > now) next_change_ = std::min(next_change_, grant.until);
    }
    shares_below[account->parent->index] += account->share;
    tree_[account->parent->index].children.push_back(account->index);
    tree_[account->index].share = account->share;
  }
  for (Account* account : all_) {
    const Account* parent = account->parent;
    account->entitlement = parent == nullptr ? 1 : 0;
    if (parent != nullptr && account->share > 0) {
      account->entitlement = parent->entitlement * (account->share / shares_below[parent->index]);
    }
    account->entitled = account->entitlement * capacity_;
    account->entitled_gpus = account->entitlement * gpus_;
    check_funding(*account);
  }
  ranked_ = false;
}

void Accounts::set_capacity(double worth, double gpus) {
  capacity_ = worth;
  gpus_ = gpus;
  for (Account* account : all_) {
    account->entitled = account->entitlement * capacity_;
    account->entitled_gpus = account->entitlement * gpus_;
  }
}

Account& Accounts::named(const std::string& path) {
  if (Account* known = find(path)) return *known;
  Account* parent = path.empty() ? nullptr : &named(std::string(parent_account(path)));
  Account& account = storage_.emplace_back();
  account.path = path;
  account.index = static_cast<int>(all_.size());
  account.parent = parent;
  all_.push_back(&account);
  by_path_[path] = &account;
  tree_.resize(all_.size());
  return account;
}

Account* Accounts::find(const std::string& path) const {
  const auto found = by_path_.find(path);
  return found == by_path_.end() ? nullptr : found->second;
}

User& Accounts::user(Account& account, const std::string& name) {
  const auto [entry, added] = account.users.try_emplace(name);
  User& user = entry->second;
  if (added) {
    user.index = static_cast<int>(account.users.size());
    user.averaged_at = lookback_.to;
    user.person = &persons_[name];
    user.person->users.push_back(&user);
  }
  return user;
}

bool Accounts::advance(Time now) {
  const bool grant_ends = next_change_ <= now;
  while (next_change_ <= now) {
    book(next_change_);
    apply_budgets();
  }
  book(now);
  return grant_ends;
}

void Accounts::book(Time until) {
  const double seconds = (until - lookback_.to).count();
  if (seconds <= 0) return;
  double shortfall = 0;
  double excess = 0;
  for (Account* account : all_) {
    const double rate = owed_rate(*account);
    if (rate != account->owed_rate)
      account->owed.add_rate(rate - account->owed_rate, lookback_.to, lookback_);
    account->owed_rate = rate;
    const double gap = rate - account->charged.worth;
    if (gap < 0) {
      excess -= gap;
    } else if (account->balance >= 0) {
      shortfall += gap;
    }
  }
  const double contested = excess > shortfall ? shortfall / excess : 1;
  double credit = 0;
  double debt = 0;
  const double kept = std::exp(-seconds / budgets_.lookback.count());
  for (Account* account : all_) {
    account->balance = kept * next_balance(*account, contested, seconds);
    account->owed_untaken += account->owed_rate * seconds;
    account->committed -= account->committing.worth * seconds;
    (account->balance > 0 ? credit : debt) += std::abs(account->balance);
  }
  // Once those who went short have been repaid out of surplus, nobody is left to owe it to.
  for (Account* account : all_) {
    if (debt > credit && account->balance < 0) account->balance *= credit / debt;
  }
  lookback_ = {std::max(lookback_.from, until - budgets_.lookback), until};
  count_savings();
  ranked_ = false;
}

/// Measured against what all accounts used, so that nobody saves while the cluster stands empty.
void Accounts::count_savings() {
  const double used_by_all = used(*all_[0]);
  for (Account* account : all_) {
    if (!account->leaf || account->entitlement <= 0) continue;
    account->served = (used(*account) + account->committed) / account->entitlement;
    const double unused = account->entitlement * used_by_all - used(*account);
    account->savings = std::clamp(unused / (kSpendingInLookbacks * budgets_.lookback.count()), 0.0,
                                  kMostSavings * account->entitled);
  }
}

void Accounts::charge(Account& account, double worth, Time at) {
  for (Account* level = &account; level != nullptr; level = level->parent) {
    level->used.add_rate(worth, at, lookback_);
  }
  ranked_ = false;
}

void Accounts::commit(const Job& job, int sign) {
  const double rest = job.worth * (job.protected_until - lookback_.to).count();
  for (Account* level = job.account; level != nullptr; level = level->parent) {
    level->committing.add(job, sign);
    level->committed = level->committing.gpus == 0 ? 0 : level->committed + sign * rest;
  }
  ranked_ = false;
}

void Accounts::restore_usage(Account& account, double worth, Time from, Time to) {
  from = std::max(from, lookback_.from);
  to = std::min(to, lookback_.to);
  if (from >= to) return;
  charge(account, worth, from);
  charge(account, -worth, to);
  account.restored -= worth * (to - from).count();
  account.balance = std::max(account.restored, 0.0);
}

void Accounts::restore_owed(const OwedRecord& record) {
  const Time from = std::max(record.from, lookback_.from);
  const Time to = std::min(record.to, lookback_.to);
  if (from >= to) return;
  Account& account = named(record.account);
  const double rate = record.gpu_seconds / (record.to - record.from).count();
  account.owed.add_rate(rate, from, lookback_);
  account.owed.add_rate(-rate, to, lookback_);
  account.restored += rate * (to - from).count();
  account.balance = std::max(account.restored, 0.0);
}

std::vector<OwedRecord> Accounts::take_owed() {
  std::vector<OwedRecord> records;
  for (Account* account : all_) {
    if (account->owed_untaken <= 0) continue;
    records.push_back({account->path, owed_taken_, lookback_.to, account->owed_untaken});
    account->owed_untaken = 0;
  }
  owed_taken_ = lookback_.to;
  return records;
}

void Accounts::check_funding(Account& account) const {
  account.chargeable = account.leaf && account.entitlement > 0;
  account.funded = account.chargeable;
  if (!has_caps_) return;
  for (Account* level = &account; level != nullptr; level = level->parent) {
    if (!level->cap) continue;
    const double so_far = used(*level);
    if (so_far >= *level->cap) account.chargeable = false;
    if (so_far + std::max(level->committed, 0.0) >= *level->cap) account.funded = false;
  }
}

bool Accounts::rank() {
  if (ranked_) return false;
  for (Account* account : all_) tree_[account->index].usage = used(*account) + account->committed;
  rank_fair_tree(tree_);
  for (Account* account : all_) account->rank = tree_[account->index].rank;
  ranked_ = true;
  return true;
}

/// What `account` has without those below it, except for usage, which its meter sums itself.
void Accounts::add_own_figures(Account& account, AccountFigures& sum) const {
  const double owed = account.owed.total(lookback_);
  sum.owed += owed;
  sum.delivered += std::min(owed, used(account));
  add_gpus(sum.allocated_gpus, account.charged.gpus);
  add_gpus(sum.unallocated_gpus, account.unallocated_gpus);
  add_gpus(sum.waiting_gpus, account.waiting_gpus);
}

AccountFigures Accounts::tree_figures(Account& account) const {
  AccountFigures figures{.account = account.path,
                         .share = account.share,
                         .entitlement = account.entitlement,
                         .entitled_gpus = account.entitled_gpus,
                         .funded = account.entitlement > 0,
                         .cap = account.cap,
                         .used = used(account),
                         .committed = std::max(account.committed, 0.0)};
  for (Account* level = &account; level != nullptr; level = level->parent) {
    if (level->cap && used(*level) + level->committed >= *level->cap) figures.funded = false;
  }
  return figures;
}

AccountFigures Accounts::figures(Account& account) const {
  AccountFigures figures = tree_figures(account);
  add_own_figures(account, figures);
  return figures;
}

std::vector<AccountFigures> Accounts::figures() const {
  std::vector<AccountFigures> by_index;
  by_index.reserve(all_.size());
  for (Account* account : all_) by_index.push_back(tree_figures(*account));
  for (Account* account : all_) {
    for (const Account* level = account; level != nullptr; level = level->parent) {
      add_own_figures(*account, by_index[level->index]);
    }
  }
  std::vector<AccountFigures> listed;
  for (std::vector<int> stack{0}; !stack.empty();) {
    const int index = stack.back();
    stack.pop_back();
    if (index != 0) listed.push_back(by_index[index]);
    std::vector<int> children = tree_[index].children;
    std::sort(children.begin(), children.end(), [&](int a, int b) { return all_[a]->path > all_[b]->path; });
    stack.insert(stack.end(), children.begin(), children.end());
  }
  return listed;
}

}  // namespace gpurota::policy
