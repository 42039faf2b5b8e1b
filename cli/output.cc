#include "cli/output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>

#include "base/files.h"
#include "base/printable.h"
#include "base/ranges.h"
#include "base/text.h"

namespace gpurota::cli {

namespace {

bool write_failed = false;

size_t width_of(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), continues_character);
}

std::string shell_word(const std::string& word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

bool wants_colour() {
  const char* refused = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  if (refused != nullptr && *refused != '\0') return false;
  return terminal != nullptr && *terminal != '\0' && std::string_view(terminal) != "dumb" &&
         ::isatty(STDOUT_FILENO) == 1;
}

/// Green is at work, yellow is set aside, and red needs a look. Other states stay plain.
std::string coloured(const std::string& cell) {
  const std::string state = cell.substr(0, cell.find_first_of(", "));
  int colour = 0;
  if (contains<std::string_view>({"running", "ready"}, state)) colour = 32;
  if (contains<std::string_view>(
          {"paused", "parked", "stored", "cordoned", "draining", "drained", "repairing"}, state))
    colour = 33;
  if (contains<std::string_view>(
          {"failed", "timeout", "unknown", "unreachable", "fenced", "revoked", "expired"}, state))
    colour = 31;
  return colour == 0 ? cell : fmt::format("\x1b[{}m{}\x1b[0m{}", colour, state, cell.substr(state.size()));
}

}  // namespace

std::string printable(std::string_view text) { return escape_unprintable(text); }

std::string shell_words(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::transform(words.begin(), words.end(), quoted.begin(), shell_word);
  return join(quoted, " ");
}

std::string format_time(double unix_seconds) {
  const auto whole = static_cast<time_t>(unix_seconds);
  tm local{};
  std::array<char, 64> text{};
  if (::localtime_r(&whole, &local) != nullptr) std::strftime(text.data(), text.size(), "%F %T", &local);
  return text.data();
}

std::string count_of(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string gpu_hours(double gpu_seconds) {
  const double hours = gpu_seconds / 3600;
  if (hours < 0.0001) return hours < 0.00001 ? "0" : "0.0001";
  return hours < 100 ? fmt::format("{:.3g}", hours) : fmt::format("{:.0f}", hours);
}

std::string ratio_text(std::optional<double> ratio) {
  return ratio ? fmt::format("{:.2f}%", 100 * *ratio) : "";
}

void print(std::string_view bytes) {
  if (!write_all(STDOUT_FILENO, bytes)) write_failed = true;
}

bool output_failed() { return write_failed; }

void print_line(std::string_view text) { print(printable(text) + "\n"); }

void print_json(const Json& value) { print(value.dump() + "\n"); }

void print_items(Json items) {
  Json::Object list;
  list.emplace_back("items", std::move(items));
  print_json(std::move(list));
}

void print_hint(std::string_view text) {
  (void)write_all(STDERR_FILENO, "gpurota: " + printable(text) + "\n");
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    to_the_right_.push_back(heading.starts_with('>'));
    if (to_the_right_.back()) heading.erase(0, 1);
  }
  if (!headings.empty()) add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = cell.empty() && &cell != &cells.back() ? "-" : printable(cell);
  to_the_right_.resize(std::max(to_the_right_.size(), cells.size()));
  rows_.push_back(std::move(cells));
}

std::string Table::render() const {
  std::vector<size_t> widths(to_the_right_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  const bool colour = wants_colour();
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t padding = widths[i] - width_of(row[i]);
      // A state stands under that heading, or in a list of facts, after that label.
      const bool is_state =
          (i < rows_[0].size() && rows_[0][i] == "STATE") || (row.size() == 2 && row[0] == "state");
      line.append(to_the_right_[i] ? padding : 0, ' ').append(colour && is_state ? coloured(row[i]) : row[i]);
      line.append(to_the_right_[i] ? 2 : padding + 2, ' ');
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

void Table::print() const { cli::print(render()); }

}  // namespace gpurota::cli
