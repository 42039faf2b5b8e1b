#include "scheduler/replay/csv.h"

#include <algorithm>

#include "base/ranges.h"
#include "base/text.h"

namespace gpurota::replay {
namespace {

constexpr int kMostRowsAboveHeader = 20;

class Reader {
 public:
  Reader(std::string_view text, char separator) : text_(text), separator_(separator) {}

  [[nodiscard]] bool done() const { return at_ >= text_.size(); }
  [[nodiscard]] bool quote_left_open() const { return quoted_; }

  CsvRow next() {
    CsvRow row{.line = line_};
    std::string cell;
    while (!done()) {
      const char letter = take();
      if (quoted_ && letter == '"' && !skip('"')) {
        quoted_ = false;
      } else if (!quoted_ && letter == '"' && trim(cell).empty()) {
        quoted_ = true;
      } else if (!quoted_ && letter == separator_) {
        row.cells.emplace_back(trim(std::exchange(cell, {})));
      } else if (!quoted_ && letter == '\n') {
        break;
      } else {
        cell += letter;
      }
    }
    row.cells.emplace_back(trim(cell));
    return row;
  }

 private:
  /// Gives `\n` for any line end.
  char take() {
    const char letter = text_[at_++];
    if (letter != '\r' && letter != '\n') return letter;
    if (letter == '\r') skip('\n');
    ++line_;
    return '\n';
  }

  bool skip(char letter) {
    const bool there = !done() && text_[at_] == letter;
    at_ += there ? 1 : 0;
    return there;
  }

  std::string_view text_;
  char separator_;
  size_t at_ = 0;
  int line_ = 1;
  bool quoted_ = false;
};

std::string column_name(std::string_view cell) { return join(split(lower_case(cell), " -_"), "_"); }

bool is_blank(const CsvRow& row) {
  return std::all_of(row.cells.begin(), row.cells.end(),
                     [](const std::string& cell) { return cell.empty(); });
}

}  // namespace

Result<Csv> parse_csv(std::string_view text, std::string_view key, const std::string& file_name) {
  if (text.find('\0') != std::string_view::npos) {
    return fail("{}:1: this is not UTF-8 text; save it as \"CSV UTF-8\"", file_name);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  for (const char separator : {',', ';', '\t'}) {
    Reader reader(text, separator);
    for (int above = 0; above <= kMostRowsAboveHeader && !reader.done(); ++above) {
      Csv csv{.separator = separator, .header = reader.next()};
      std::vector<std::string>& names = csv.header.cells;
      std::transform(names.begin(), names.end(), names.begin(), column_name);
      if (!contains(names, key)) continue;
      while (!reader.done()) {
        CsvRow row = reader.next();
        if (reader.quote_left_open()) return fail("{}:{}: a quote is never closed", file_name, row.line);
        if (!is_blank(row)) csv.rows.push_back(std::move(row));
      }
      return csv;
    }
  }
  return fail("{}:1: no header row names a column '{}' between commas, semicolons or tabs", file_name, key);
}

std::string csv_cell(std::string_view text) {
  if (text.find_first_of(",\"\r\n") == std::string_view::npos) return std::string(text);
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace gpurota::replay
