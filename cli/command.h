// A command: what it accepts, and what it does. To add one, write a file in commands/ and list it in
// commands/table.cc.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace gpurota::cli {

/// In place of an errno, marks an error as the user's: exit code 2. Any other error is ours: 125.
constexpr int kRefusal = -1;

template <class... Args>
[[nodiscard]] Error refuse(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...), kRefusal};
}

/// The same result, with a failure counted as the user's.
template <class T>
Result<T> or_refuse(Result<T> result) {
  if (!result) return Error{result.error().message, kRefusal};
  return result;
}

struct Option {
  enum Count { kOptional, kRequired, kRepeated };

  /// `--json`, `-G,--gpus`, or `JOB` for a positional argument.
  std::string_view names;
  /// What its value is called in the help; empty for a flag or a positional argument.
  std::string_view value;
  std::string_view help;
  Count count = kOptional;

  /// The last of `names`, by which `Arguments` knows it.
  [[nodiscard]] std::string_view name() const { return names.substr(names.rfind(',') + 1); }
  [[nodiscard]] bool is_positional() const { return !names.starts_with('-'); }
};

constexpr Option kJsonOption{"--json", "", "print JSON"};
constexpr Option kJobArgument{"JOB", "", "the job's id", Option::kRequired};

/// What the user typed. A value that cannot be read gives a refusal that names its option.
class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;

  /// `values` has an entry for every option of the command: asking for another is a bug, and throws.
  Arguments(Values values, std::vector<std::string> program)
      : values_(std::move(values)), program_(std::move(program)) {}

  [[nodiscard]] bool has(std::string_view name) const { return !all(name).empty(); }
  [[nodiscard]] const std::vector<std::string>& all(std::string_view name) const;
  /// The last value given.
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const;
  [[nodiscard]] Result<std::optional<int64_t>> integer(std::string_view name, int64_t least,
                                                       int64_t most) const;
  [[nodiscard]] Result<std::optional<Bytes>> size(std::string_view name) const;
  [[nodiscard]] Result<std::optional<Seconds>> duration(std::string_view name,
                                                        BareNumber bare = BareNumber::kRefused) const;
  /// The value's position among `words`.
  [[nodiscard]] Result<std::optional<size_t>> choice(std::string_view name,
                                                     const std::vector<std::string_view>& words) const;
  /// The words after the options, for a command that `takes_program`.
  [[nodiscard]] const std::vector<std::string>& program() const { return program_; }

  /// The value as `parse` reads it.
  template <class T, class Parse>
  [[nodiscard]] Result<std::optional<T>> parsed(std::string_view name, Parse parse) const {
    if (!has(name)) return std::optional<T>();
    Result<T> value = parse(all(name).back());
    if (!value) return refuse("{}: {}", name, value.error().message);
    return std::optional<T>(*std::move(value));
  }

 private:
  Values values_;
  std::vector<std::string> program_;
};

struct Command {
  /// One word, or two: `queue`, `budgets apply`.
  std::string_view name;
  std::string_view summary;
  std::vector<Option> options;
  /// Returns the exit code. An error is printed as one line.
  Result<int> (*run)(const Arguments&) = nullptr;
  /// Its options are followed by `[--] COMMAND...`, which is passed on untouched.
  bool takes_program = false;
  bool program_is_optional = false;
  /// Lines for the end of its help.
  std::string_view examples;
};

/// Reads the words that follow the command's name. Gives nothing if they ask for help, and prints that.
Result<std::optional<Arguments>> parse_arguments(const Command& command, std::vector<std::string> words);

/// Every command, in the order of the help.
std::vector<Command> all_commands();

}  // namespace gpurota::cli
