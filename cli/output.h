// All that commands print. Results go to standard output, hints and progress to standard error.
// Everything but `print` makes its text printable first, so what one user typed cannot steer another's
// terminal or forge a line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "scheduler/json/json.h"

namespace gpurota::cli {

/// `text` with control characters and bytes that are not UTF-8 written as `\n`, `\t` or `\x1b`.
std::string printable(std::string_view text);

/// Words as they would be typed to a shell.
std::string shell_words(const std::vector<std::string>& words);

/// Local time: `2026-03-01 14:05:09`.
std::string format_time(double unix_seconds);

/// `1 GPU`, `2 GPUs`.
std::string count_of(size_t count, std::string_view noun);

/// GPU-seconds as GPU-hours, to three figures or to the hour: `0.0125`, `41.7`, `20000`.
std::string gpu_hours(double gpu_seconds);

/// `97.25%`, or nothing.
std::string ratio_text(std::optional<double> ratio);

/// Writes the bytes as they are, at once.
void print(std::string_view bytes);
/// True once something could not be written to standard output.
bool output_failed();

void print_line(std::string_view text);
void print_json(const Json& value);
/// `{"items": [...]}`, the form of every list.
void print_items(Json items);
/// One line on standard error, after the program's name.
void print_hint(std::string_view text);

/// Aligned columns. An empty cell shows as `-`, unless it is the row's last.
class Table {
 public:
  /// A heading that begins with `>` is aligned to the right, with its column. No headings, no heading row.
  explicit Table(std::vector<std::string> headings = {});

  void add(std::vector<std::string> cells);
  [[nodiscard]] std::string render() const;
  void print() const;

 private:
  std::vector<bool> to_the_right_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace gpurota::cli
