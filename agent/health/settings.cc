#include "agent/health/settings.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <string_view>
#include <utility>

#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"

namespace gpurota::agent::health {

namespace {

Result<std::vector<std::string>> words_of(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const bool escapes = letter == '\\' && at + 1 < text.size() &&
                         (quote == 0 || (quote == '"' && (text[at + 1] == '"' || text[at + 1] == '\\')));
    if (escapes) {
      words.back() += text[++at];
    } else if (quote != 0 && letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) return fail("{} has a quote that is not closed", in_quotes(text));
  return words;
}

Result<std::string> parse_name(std::string_view text) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  };
  if (text.empty() || text.size() > 64 || !std::all_of(text.begin(), text.end(), plain))
    return fail("{} is not a name of up to 64 letters, digits, - and _", in_quotes(text));
  return std::string(text);
}

Result<std::pair<std::string, std::string>> halves_of(std::string_view text, std::string_view form) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) return fail("{} is not {}", in_quotes(text), form);
  return std::pair(std::string(trim(text.substr(0, equals))), std::string(trim(text.substr(equals + 1))));
}

Result<Response> parse_response(const std::string& word, bool for_xid) {
  const std::vector<std::string> names{"log", "note", "job", "drain", "evict", "host"};
  const auto found = std::find(names.begin(), names.end(), lower_case(word));
  if (found == names.end() || (*found == "job" && !for_xid))
    return fail("{} is not log, note, {}drain, evict or host", in_quotes(word), for_xid ? "job, " : "");
  return static_cast<Response>(found - names.begin());
}

Result<> set_option(Check& check, const std::string& word) {
  const auto [written, value] = TRY(halves_of(word, "KEY=VALUE, or the absolute path of a program"));
  const std::string key = lower_case(written);
  if (key == "every" || key == "limit") {
    const Seconds time = TRY(parse_duration(value));
    if (time < Seconds(0.1)) return fail("{} is under 100ms", in_quotes(word));
    (key == "every" ? check.every : check.limit) = time;
  } else if (key == "remedy") {
    check.remedy = TRY(parse_name(value));
  } else if (key == "else" || key == "timeout") {
    (key == "else" ? check.otherwise : check.on_timeout) = TRY(parse_response(value, false));
  } else if (const int status = parse_number<int>(key).value_or(0); status >= 1 && status <= 255) {
    check.by_status[status] = TRY(parse_response(value, false));
  } else {
    return fail("{} is not every, limit, remedy, else, timeout or a status from 1 to 255", in_quotes(key));
  }
  return {};
}

template <class Item>
std::map<std::string, Item> by_name(const std::vector<std::string>& texts,
                                    Result<Item> (*parse)(const std::string&)) {
  std::map<std::string, Item> items;
  for (const std::string& text : texts) {
    if (const auto item = parse(text)) items[item->name] = *item;
  }
  return items;
}

}  // namespace

Result<Command> parse_command(const std::string& text) {
  Command command = TRY(words_of(text));
  if (command.empty() || !command.front().starts_with('/'))
    return fail("{} does not begin with the absolute path of a program", in_quotes(text));
  return command;
}

Result<Hook> parse_hook(const std::string& text) {
  const auto [name, command] = TRY(halves_of(text, "NAME=COMMAND"));
  Hook hook;
  hook.name = TRY(parse_name(name));
  hook.command = TRY(parse_command(command));
  return hook;
}

Result<Check> parse_check(const std::string& text) {
  const std::vector<std::string> words = TRY(words_of(text));
  const auto program =
      std::find_if(words.begin(), words.end(), [](const std::string& word) { return word.starts_with('/'); });
  if (program == words.begin() || program == words.end())
    return fail("{} is not a name, any options, and the absolute path of a program", in_quotes(text));
  Check check;
  check.name = TRY(parse_name(words.front()));
  for (auto word = words.begin() + 1; word != program; ++word) TRY(set_option(check, *word));
  check.command.assign(program, words.end());
  return check;
}

Result<Rules> parse_rules(const std::vector<std::string>& texts) {
  const std::vector<std::string> others{"ecc",  "row-remap", "nvlink", "throttling",
                                        "lost", "recovery",  "driver", "imex"};
  Rules rules;
  for (const std::string& text : texts) {
    const auto [written, response] = TRY(halves_of(text, "SOURCE=RESPONSE"));
    const std::string source = lower_case(written);
    const auto xid = parse_number<unsigned>(source.starts_with("xid-") ? source.substr(4) : source);
    if (!xid && !contains(others, source))
      return fail("{} is not an Xid's number, or one of {}", in_quotes(source), join(others, ", "));
    const Response parsed = TRY(parse_response(response, xid.has_value()));
    rules[xid ? fmt::format("xid-{}", *xid) : source] = parsed;
  }
  return rules;
}

std::map<std::string, Hook> hooks_in(const std::vector<std::string>& texts) {
  return by_name(texts, parse_hook);
}

std::map<std::string, Check> checks_in(const std::vector<std::string>& texts) {
  return by_name(texts, parse_check);
}

}  // namespace gpurota::agent::health
