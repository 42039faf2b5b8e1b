// Delimited text as spreadsheets save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace gpurota::replay {

struct CsvRow {
  /// Where the row begins, from 1.
  int line = 0;
  /// Unquoted and trimmed.
  std::vector<std::string> cells;
};

struct Csv {
  char separator = ',';
  /// Its names are in lower case, with `_` for spaces and hyphens.
  CsvRow header;
  /// Without the blank ones.
  std::vector<CsvRow> rows;
};

/// Reads UTF-8 with any line ends. The header is the first row that has a column named `key`; it decides
/// whether commas, semicolons or tabs separate the cells, and what stands above it is passed over.
Result<Csv> parse_csv(std::string_view text, std::string_view key, const std::string& file_name);

/// `text` as one cell of a file with commas.
std::string csv_cell(std::string_view text);

}  // namespace gpurota::replay
