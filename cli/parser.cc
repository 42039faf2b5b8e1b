// The only file that includes CLI11, which is slow to compile.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/suggestions.h"

namespace gpurota::cli {

namespace {

const CLI::Option* declare(CLI::App& app, const Option& option) {
  const std::string names(option.names);
  const std::string help(option.help);
  const bool positional = option.is_positional();
  if (!positional && option.value.empty()) return app.add_flag(names, help)->disable_flag_override();
  CLI::Option* declared = app.add_option(names, CLI::callback_t{}, help);
  declared->type_name(std::string(option.value))->required(option.count == Option::kRequired);
  if (!positional) return declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option.count == Option::kRepeated) declared->expected(1, -1)->allow_extra_args();
  return declared;
}

/// Whether any of `words` could be one of `names`, such as "-G,--gpus". It errs towards yes.
bool may_name(const std::vector<std::string>& words, std::string_view names) {
  for (const std::string_view name : split(names, ",")) {
    for (const std::string& word : words) {
      if (!word.starts_with('-')) continue;
      if (name.starts_with("--") ? word.starts_with(name)
                                 : !word.starts_with("--") && word.find(name[1]) != std::string::npos)
        return true;
    }
  }
  return false;
}

/// CLI11 reads `--name=` as `--name`, and would take the next word for its value.
void separate_empty_values(const CLI::App& app, std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size() && words[i].starts_with('-') && words[i] != "--"; ++i) {
    const bool empty_value = words[i].ends_with('=');
    const std::string name = words[i].substr(0, words[i].size() - (empty_value ? 1 : 0));
    const CLI::Option* option = app.get_option_no_throw(name);
    if (option == nullptr || option->get_items_expected_min() == 0) continue;
    words[i++] = name;
    if (empty_value) words.emplace(words.begin() + static_cast<ptrdiff_t>(i));
  }
}

Error unknown_option(const Command& command, const std::string& word) {
  std::vector<std::string> flags{"--help"};
  for (const Option& option : command.options) {
    if (!option.is_positional()) flags.emplace_back(option.name());
  }
  return fail("unknown option {}{}", word, did_you_mean(word.substr(0, word.find('=')), flags));
}

/// `rest` is every word that was not one of the command's own.
Result<std::vector<std::string>> program_in(const Command& command, std::vector<std::string> rest) {
  const bool separated = !rest.empty() && rest.front() == "--";
  if (separated) rest.erase(rest.begin());
  if (!separated && !rest.empty() && rest.front().starts_with('-')) {
    return unknown_option(command, rest.front());
  }
  if (!command.takes_program && !rest.empty()) {
    return fail("unexpected argument '{}'{}", rest.front(),
                did_you_mean(rest.front(), command_words_after(command.name)));
  }
  if (command.takes_program && !command.program_is_optional && rest.empty())
    return fail("the command to run is missing");
  return rest;
}

}  // namespace

Result<std::optional<Arguments>> parse_arguments(const Command& command, std::vector<std::string> words) {
  const auto misuse = [&](std::string_view what) {
    return refuse("{}; see `gpurota {} --help`", what, command.name);
  };
  CLI::App app(std::string(command.summary), fmt::format("gpurota {}", command.name));
  app.set_help_flag("-h,--help", "print this help");
  app.allow_extras()->prefix_command(command.takes_program);
  app.get_formatter()->column_width(34);
  app.get_formatter()->label("REQUIRED", "");
  if (command.takes_program) app.get_formatter()->label("OPTIONS", "OPTIONS] -- COMMAND [ARGUMENT...");
  if (!command.examples.empty()) app.footer(fmt::format("Examples:\n{}", command.examples));
  std::vector<const CLI::Option*> declared;
  declared.reserve(command.options.size());
  // CLI11 compares each new option with all before it, which would be half the work of a `submit`.
  const bool for_help = may_name(words, "-h,--help");
  for (const Option& option : command.options) {
    const bool needed = for_help || option.is_positional() || option.count == Option::kRequired ||
                        may_name(words, option.names);
    declared.push_back(needed ? declare(app, option) : nullptr);
  }

  separate_empty_values(app, words);
  try {
    std::reverse(words.begin(), words.end());
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return std::optional<Arguments>();
  } catch (const CLI::ParseError& error) {
    return misuse(error.what());
  }

  auto program = program_in(command, app.remaining());
  if (!program) return misuse(program.error().message);
  Arguments::Values values;
  for (size_t i = 0; i < declared.size(); ++i) {
    values.emplace(command.options[i].name(),
                   declared[i] != nullptr ? declared[i]->results() : CLI::results_t());
  }
  return std::optional(Arguments(std::move(values), *std::move(program)));
}

}  // namespace gpurota::cli
