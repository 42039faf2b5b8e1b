#include "scheduler/budgets/format.h"

#include <fmt/core.h>

#include <ctime>

#include "base/text.h"
#include "scheduler/budgets/parse.h"

namespace gpurota {
namespace {

std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are legal in TOML, but terminals obey them.
    if (byte == 0xc2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xa0) {
      quoted += fmt::format("\\u{:04x}", static_cast<unsigned char>(text[++i]));
    } else if (byte == '\n') {
      quoted += "\\n";
    } else if (byte < ' ' || byte == 0x7f) {
      quoted += fmt::format("\\u{:04x}", byte);
    } else {
      if (byte == '"' || byte == '\\') quoted += '\\';
      quoted += text[i];
    }
  }
  return quoted + '"';
}

std::string toml_number(double value) { return fmt::format("{}", value); }

std::string toml_names(const std::vector<std::string>& names) {
  std::vector<std::string> quoted;
  quoted.reserve(names.size());
  for (const std::string& name : names) quoted.push_back(toml_string(name));
  return "[" + join(quoted, ", ") + "]";
}

std::string toml_end(Seconds until) {
  constexpr time_t kDay = 86400;
  const auto end = static_cast<time_t>(until.count());
  const bool whole_day = end % kDay == 0;
  const time_t shown = whole_day ? end - 1 : end;
  std::tm parts{};
  gmtime_r(&shown, &parts);
  const std::string date =
      fmt::format("{:04}-{:02}-{:02}", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
  return whole_day ? date
                   : fmt::format("{}T{:02}:{:02}:{:02}Z", date, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

std::string toml_grants(const std::vector<Grant>& grants) {
  std::vector<std::string> tables;
  for (const Grant& grant : grants) {
    std::string table = "{ ";
    if (grant.share > 0 || grant.cap_gpu_hours == 0) table += "share = " + toml_number(grant.share) + ", ";
    if (grant.cap_gpu_hours > 0) table += "cap_gpu_hours = " + toml_number(grant.cap_gpu_hours) + ", ";
    table += "until = " + toml_end(grant.until);
    if (!grant.why.empty()) table += ", why = " + toml_string(grant.why);
    tables.push_back(table + " }");
  }
  return "[" + join(tables, ", ") + "]";
}

/// `format_duration` rounds, so it serves only where it loses nothing.
std::string toml_duration(Seconds duration) {
  const std::string brief = format_duration(duration);
  const bool exact = parse_duration(brief).value_or({}) == duration;
  return toml_string(exact ? brief : fmt::format("{}s", duration.count()));
}

void append(const Settings& settings, std::string& text) {
  for (const auto& [key, value] : settings) text += fmt::format("{} = {}\n", key, value);
}

}  // namespace

Settings settings_of(const AccountBudget& account) {
  Settings settings{{"share", toml_number(account.share)}};
  if (account.cap_gpu_hours) settings.emplace_back("cap_gpu_hours", toml_number(*account.cap_gpu_hours));
  if (!account.why.empty()) settings.emplace_back("why", toml_string(account.why));
  if (!account.managers.empty()) settings.emplace_back("managers", toml_names(account.managers));
  if (!account.users.empty()) settings.emplace_back("users", toml_names(account.users));
  if (!account.grants.empty()) settings.emplace_back("grants", toml_grants(account.grants));
  return settings;
}

Settings settings_of(const Budgets& budgets) {
  Settings settings{{"lookback", toml_duration(budgets.lookback)}};
  for (const auto& [type, rate] : budgets.charge_rates) {
    settings.emplace_back("charge_rates." + toml_string(type), toml_number(rate));
  }
  return settings;
}

std::string format_budgets(const Budgets& budgets, uint64_t revision) {
  std::string text = fmt::format("version = {}\nrevision = {}\n", kBudgetsVersion, revision);
  append(settings_of(budgets), text);
  for (const auto& [path, account] : budgets.accounts) {
    text += fmt::format("\n[accounts.{}]\n", toml_string(path));
    append(settings_of(account), text);
  }
  return text;
}

}  // namespace gpurota
