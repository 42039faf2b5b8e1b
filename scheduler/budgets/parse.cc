#include "scheduler/budgets/parse.h"

#include <toml++/toml.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <vector>

#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/toml_text.h"

namespace gpurota {
namespace {

// Within these bounds, sums and ratios of shares stay finite and above zero.
constexpr double kLargestAmount = 1e12;
constexpr double kSmallestAmount = 1e-6;
constexpr Seconds kShortestLookback{1};
constexpr Seconds kLongestLookback{366 * 86400};
constexpr size_t kLongestName = 1024;

/// A table's entries by their keys in lower case.
using Fields = std::map<std::string, const toml::node*, std::less<>>;

bool has_control_character(std::string_view text) {
  return std::any_of(text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' || byte == 0x7f; });
}

class Reader {
 public:
  explicit Reader(const std::string& file_name) : file_name_(file_name) {}

  Result<BudgetsFile> read(const toml::table& root) const {
    // The version comes first: a newer file may well have keys that are unknown here.
    for (const auto& [key, node] : root) {
      if (lower_case(key.str()) == "version") TRY(check_version(node));
    }
    BudgetsFile file;
    for (const auto& [key, node] :
         TRY(fields(root, {"version", "revision", "lookback", "charge_rates", "accounts"}, "the file"))) {
      if (key == "revision") file.revision = TRY(whole_number(*node, key));
      if (key == "lookback") file.budgets.lookback = TRY(lookback(*node));
      if (key == "charge_rates") TRY(read_rates(*node, file.budgets));
      if (key == "accounts") TRY(read_accounts(*node, file.budgets));
    }
    if (file.budgets.accounts.empty()) {
      return fail("{}:1: there are no accounts; add one, such as [accounts.\"default\"] with share = 1",
                  file_name_);
    }
    return file;
  }

 private:
  Error at(const toml::node& node, std::string_view cause) const {
    return fail("{}:{}: {}", file_name_, std::max(node.source().begin.line, 1U), cause);
  }

  /// The entries of a table whose keys people choose, refusing two that differ only in letter case.
  Result<std::map<std::string, std::pair<std::string, const toml::node*>>> entries(
      const toml::node& node, const std::string& what) const {
    if (!node.is_table()) return at(node, what + " must be a table");
    std::map<std::string, std::pair<std::string, const toml::node*>> found;
    for (const auto& [key, value] : *node.as_table()) {
      const std::string_view name = trim(key.str());
      const auto [entry, added] = found.try_emplace(lower_case(name), name, &value);
      if (added) continue;
      const auto [first, second] =
          std::minmax({entry->second.second, &value},
                      [](const auto* a, const auto* b) { return a->source().begin < b->source().begin; });
      return at(*second, fmt::format("{} is already in {}, on line {}; letter case makes no difference",
                                     in_quotes(name), what, first->source().begin.line));
    }
    return found;
  }

  Result<Fields> fields(const toml::node& node, const std::vector<std::string>& known,
                        const std::string& what) const {
    Fields found;
    for (const auto& [key, entry] : TRY(entries(node, what))) {
      const auto& [written, value] = entry;
      if (!contains(known, key)) {
        const bool nested = value->is_table() && what.starts_with("account ");
        return at(*value, fmt::format("unknown key {} in {}; {}", in_quotes(written), what,
                                      nested ? "write an account's whole path, as in [accounts.\"a/b\"]"
                                             : "the nearest is '" + nearest(key, known) + "'"));
      }
      found[key] = value;
    }
    return found;
  }

  Result<uint64_t> whole_number(const toml::node& node, const std::string& key) const {
    const auto value = node.value_exact<int64_t>();
    if (!value || *value < 0) return at(node, key + " must be a whole number, without quotes");
    return static_cast<uint64_t>(*value);
  }

  Result<> check_version(const toml::node& node) const {
    const uint64_t version = TRY(whole_number(node, "version"));
    if (version == kBudgetsVersion) return {};
    return at(node,
              fmt::format("the file has format version {}, but this gpurota reads version {}{}", version,
                          kBudgetsVersion, version > kBudgetsVersion ? "; upgrade gpurota" : ""));
  }

  Result<double> amount(const toml::node& node, const std::string& what) const {
    if (!node.is_number()) return at(node, what + " must be a number, without quotes");
    const double value =
        node.is_integer() ? static_cast<double>(node.as_integer()->get()) : node.as_floating_point()->get();
    if (value == 0) return 0.0;
    if (value >= kSmallestAmount && value <= kLargestAmount) return value;
    return at(node, fmt::format("{} is {}, but must be 0 or from {:g} to {:g}", what, value, kSmallestAmount,
                                kLargestAmount));
  }

  Result<std::string> text(const toml::node& node, const std::string& what) const {
    if (!node.is_string()) return at(node, what + " must be text in quotes");
    return std::string(trim(node.as_string()->get()));
  }

  Result<Seconds> lookback(const toml::node& node) const {
    if (!node.is_string()) return at(node, "lookback must be a duration in quotes, such as \"7d\"");
    const auto duration = parse_duration(lower_case(trim(node.as_string()->get())));
    if (duration && *duration >= kShortestLookback && *duration <= kLongestLookback) return *duration;
    return at(node, fmt::format("lookback is {}, but must be a duration from 1s to 366d, such as \"7d\"",
                                in_quotes(node.as_string()->get())));
  }

  Result<std::vector<std::string>> people(const toml::node& node, const std::string& what) const {
    if (!node.is_array()) return at(node, what + " must be a list, such as [\"u1\", \"@group\"]");
    std::vector<std::string> names;
    for (const toml::node& item : *node.as_array()) {
      std::string name = TRY(text(item, "each of " + what));
      if (name.empty() || name == "@" || has_control_character(name) ||
          name.find_first_of(",;") != std::string::npos) {
        return at(item, fmt::format("{} in {} is not one user or @group", in_quotes(name), what));
      }
      names.push_back(std::move(name));
    }
    return names;
  }

  /// A date lasts to its end. Both a date and a time with no offset are in UTC.
  Result<Seconds> end_of_grant(const toml::node& node) const {
    using namespace std::chrono;
    const auto midnight = [](const toml::date& date) {
      return Seconds(sys_days(year(date.year) / month(date.month) / day(date.day)).time_since_epoch());
    };
    if (node.is_date()) return midnight(node.as_date()->get()) + days(1);
    if (!node.is_date_time()) {
      return at(node, "until must be a date without quotes, such as 2030-01-31 or 2030-01-31T18:00:00Z");
    }
    const toml::date_time& moment = node.as_date_time()->get();
    const Seconds end = midnight(moment.date) + hours(moment.time.hour) + minutes(moment.time.minute) +
                        seconds(moment.time.second) - minutes(moment.offset ? moment.offset->minutes : 0);
    // An offset can take it beyond the years that TOML can write.
    return std::clamp(end, midnight({0, 1, 2}), midnight({9999, 12, 31}) + days(1));
  }

  Result<Grant> grant(const toml::node& node, const std::string& account) const {
    const std::string what = "a grant of " + account;
    const Fields given = TRY(fields(node, {"share", "cap_gpu_hours", "until", "why"}, what));
    if (!given.contains("until")) return at(node, what + " has no end; add one, such as until = 2030-01-31");
    if (!given.contains("share") && !given.contains("cap_gpu_hours")) {
      return at(node, what + " grants nothing; add share or cap_gpu_hours");
    }
    Grant read;
    for (const auto& [key, value] : given) {
      const std::string label = fmt::format("{} in {}", key, what);
      if (key == "share") read.share = TRY(amount(*value, label));
      if (key == "cap_gpu_hours") read.cap_gpu_hours = TRY(amount(*value, label));
      if (key == "until") read.until = TRY(end_of_grant(*value));
      if (key == "why") read.why = TRY(text(*value, label));
    }
    return read;
  }

  Result<> read_grants(const toml::node& node, const std::string& what, AccountBudget& account) const {
    if (!node.is_array()) {
      return at(node, "grants of " + what + " must be a list; head each with [[accounts.\"NAME\".grants]]");
    }
    for (const toml::node& item : *node.as_array()) {
      account.grants.push_back(TRY(grant(item, what)));
      if (account.grants.back().cap_gpu_hours > 0 && !account.cap_gpu_hours) {
        return at(item, what + " has no cap_gpu_hours for this grant to add to");
      }
    }
    return {};
  }

  Result<AccountBudget> account(const toml::node& node, const std::string& path) const {
    const std::string what = "account " + in_quotes(path);
    const Fields given =
        TRY(fields(node, {"share", "why", "users", "managers", "cap_gpu_hours", "grants"}, what));
    if (!given.contains("share")) return at(node, what + " has no share; add one, such as share = 1");
    AccountBudget read;
    for (const auto& [key, value] : given) {
      const std::string label = fmt::format("{} of {}", key, what);
      if (key == "share") read.share = TRY(amount(*value, label));
      if (key == "cap_gpu_hours") read.cap_gpu_hours = TRY(amount(*value, label));
      if (key == "why") read.why = TRY(text(*value, label));
      if (key == "managers") read.managers = TRY(people(*value, label));
      if (key == "users") read.users = TRY(people(*value, label));
      if (key == "users" && read.users.empty()) {
        return at(*value, label + " is empty, which could mean nobody or anybody; name someone or remove it");
      }
    }
    if (given.contains("grants")) TRY(read_grants(*given.at("grants"), what, read));
    return read;
  }

  Result<> check_path(const toml::node& node, const std::string& path) const {
    // It would be taken for an option, a group or, in a spreadsheet, a formula.
    if (path.find_first_of("-@=+") == 0) {
      return at(node, fmt::format("account {} cannot begin with '{}'", in_quotes(path), path[0]));
    }
    const auto parts = split(path, "/");
    const bool padded =
        std::any_of(parts.begin(), parts.end(), [](std::string_view part) { return trim(part) != part; });
    if (!parts.empty() && join(parts, "/") == path && !padded && !has_control_character(path) &&
        path.size() <= kLongestName) {
      return {};
    }
    return at(node, fmt::format("{} is not an account's path; write names with one / between them, as in a/b",
                                in_quotes(path)));
  }

  Result<> read_accounts(const toml::node& node, Budgets& budgets) const {
    // In this order a parent comes before its children, which take its spelling.
    std::map<std::string, std::string, std::less<>> spellings;
    for (const auto& [lower, entry] : TRY(entries(node, "[accounts]"))) {
      auto [path, value] = entry;
      TRY(check_path(*value, path));
      const std::string_view parent = parent_account(lower);
      if (!parent.empty()) {
        const auto spelling = spellings.find(parent);
        if (spelling == spellings.end()) {
          return at(*value, fmt::format("account {} has no parent; add [accounts.\"{}\"] with a share",
                                        in_quotes(path), parent_account(path)));
        }
        path.replace(0, parent.size(), spelling->second);
      }
      budgets.accounts[path] = TRY(account(*value, path));
      spellings[lower] = path;
    }
    return {};
  }

  Result<> read_rates(const toml::node& node, Budgets& budgets) const {
    for (const auto& [type, entry] : TRY(entries(node, "[charge_rates]"))) {
      const toml::node& value = *entry.second;
      if (split(type, " -_").empty() || has_control_character(type)) {
        return at(value, in_quotes(type) + " is not a GPU type");
      }
      budgets.charge_rates[type] = TRY(amount(value, "the charge rate of " + in_quotes(type)));
      // Shares are measured in charges, so GPUs that cost nothing could not be shared fairly.
      if (budgets.charge_rates[type] == 0)
        return at(value, "a charge rate cannot be 0; use a small one, such as 0.01");
    }
    return {};
  }

  const std::string& file_name_;
};

}  // namespace

Result<BudgetsFile> parse_budgets_file(std::string_view text, const std::string& file_name) {
  if (text.size() > kMaxBudgetsFile)
    return fail("{}:1: the file is larger than {}", file_name, format_size({kMaxBudgetsFile}));
  TRY(check_toml_text(text, file_name));
  try {
    return Reader(file_name).read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    std::string cause(error.description());
    std::replace_if(
        cause.begin(), cause.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
    return fail("{}:{}: not valid TOML: {}", file_name, error.source().begin.line, cause);
  }
}

Result<Budgets> parse_budgets(std::string_view text, const std::string& file_name) {
  return TRY(parse_budgets_file(text, file_name)).budgets;
}

}  // namespace gpurota
