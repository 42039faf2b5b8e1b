#include "scheduler/replay/trace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>

#include "base/ranges.h"
#include "base/text.h"
#include "scheduler/replay/csv.h"

namespace gpurota::replay {
namespace {

constexpr std::array<std::string_view, 10> kRequired = {
    "job",  "submit_s",      "account",    "user",      "class",
    "gpus", "min_runtime_s", "duration_s", "suspend_s", "resume_s"};
constexpr std::array<std::string_view, 5> kOptional = {"priority", "weight", "began_s", "ended_s",
                                                       "gpu_seconds"};
constexpr double kMostSeconds = 1e10;

using Columns = std::map<std::string_view, size_t>;

/// `28.800`: a thousand times more in one country than in another.
bool may_be_grouped(std::string_view number) {
  const size_t point = number.find('.');
  return point >= 1 && point <= 3 && number[0] != '0' && number.size() == point + 4;
}

/// Only with semicolons may a point group thousands, and then only if no number shows it to be the decimal
/// mark.
bool point_is_decimal(const Csv& csv, const Columns& columns) {
  if (csv.separator != ';') return true;
  for (const CsvRow& row : csv.rows) {
    for (const auto& [name, column] : columns) {
      if (!name.ends_with("_s") || column >= row.cells.size()) continue;
      const std::string& cell = row.cells[column];
      if (cell.find('.') != std::string::npos && parse_number<double>(cell) && !may_be_grouped(cell))
        return true;
    }
  }
  return false;
}

class RowReader {
 public:
  RowReader(const Csv& csv, const Columns& columns, bool decimal_point, const CsvRow& row)
      : csv_(csv), columns_(columns), decimal_point_(decimal_point), row_(row) {}

  [[nodiscard]] Result<TraceJob> job() const {
    const size_t width = csv_.header.cells.size();
    for (size_t extra = width; extra < row_.cells.size(); ++extra) {
      if (!row_.cells[extra].empty())
        return fail("the row has {} cells, but the header {}", row_.cells.size(), width);
    }
    TraceJob job{.name = TRY(text("job")), .line = row_.line};
    policy::JobSpec& spec = job.spec;
    spec.submitted = Seconds(TRY(number("submit_s", 0, kMostSeconds)));
    spec.account = TRY(text("account"));
    spec.user = TRY(text("user"));
    spec.job_class = TRY(job_class());
    spec.gpus = TRY(whole_number("gpus", 1, 1e6));
    spec.window = Seconds(TRY(number("min_runtime_s", 0, policy::kLongestWindow.count())));
    job.duration = Seconds(TRY(number("duration_s", 0, kMostSeconds)));
    spec.suspend_cost = Seconds(TRY(number("suspend_s", 0, kMostSeconds)));
    spec.resume_cost = Seconds(TRY(number("resume_s", 0, kMostSeconds)));
    spec.may_span_hosts = true;
    spec.may_move = true;
    if (!cell("priority").empty()) spec.priority = TRY(whole_number("priority", -2e9, 2e9));
    if (!cell("weight").empty()) spec.weight = TRY(whole_number("weight", 1, policy::kWholeGpu));
    if (!cell("began_s").empty()) job.began = Seconds(TRY(number("began_s", 0, kMostSeconds)));
    if (!cell("ended_s").empty()) job.ended = Seconds(TRY(number("ended_s", 0, kMostSeconds)));
    if (!cell("gpu_seconds").empty()) job.gpu_seconds = TRY(number("gpu_seconds", 0, 1e18));
    return job;
  }

 private:
  [[nodiscard]] std::string_view cell(std::string_view column) const {
    const auto found = columns_.find(column);
    if (found == columns_.end() || found->second >= row_.cells.size()) return {};
    return row_.cells[found->second];
  }

  [[nodiscard]] Result<std::string> text(std::string_view column) const {
    if (cell(column).empty()) return fail("{} is empty", column);
    return std::string(cell(column));
  }

  [[nodiscard]] Result<double> number(std::string_view column, double least, double most) const {
    std::string digits = TRY(text(column));
    if (!decimal_point_ && may_be_grouped(digits)) {
      return fail("{} is {}, where the point may be a decimal mark or group thousands; write it without one",
                  column, digits);
    }
    // Spreadsheets use semicolons where the comma is the decimal mark.
    if (csv_.separator == ';') std::replace(digits.begin(), digits.end(), ',', '.');
    const std::optional<double> value = parse_number<double>(digits);
    if (!value || !std::isfinite(*value)) {
      return fail("{} is '{}', which is not a plain number such as 1800 or 0.5", column, cell(column));
    }
    if (*value < least || *value > most) {
      return fail("{} is {}, but must be from {:.0f} to {:.0f}", column, cell(column), least, most);
    }
    return *value;
  }

  [[nodiscard]] Result<int> whole_number(std::string_view column, double least, double most) const {
    const double value = TRY(number(column, least, most));
    if (value != std::floor(value)) return fail("{} is {}, but must be a whole number", column, cell(column));
    return static_cast<int>(value);
  }

  [[nodiscard]] Result<policy::JobClass> job_class() const {
    const std::string name = lower_case(TRY(text("class")));
    if (name == "batch" || name == "serve") return policy::JobClass::kBatch;
    if (name == "debug") return policy::JobClass::kDebug;
    if (name == "interactive") return policy::JobClass::kInteractive;
    return fail("class is '{}', but must be batch, debug, interactive or serve", cell("class"));
  }

  const Csv& csv_;
  const Columns& columns_;
  bool decimal_point_;
  const CsvRow& row_;
};

Result<Columns> find_columns(const std::vector<std::string>& names) {
  Columns columns;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!contains(kRequired, names[i]) && !contains(kOptional, names[i])) continue;
    if (!columns.emplace(names[i], i).second) return fail("the column {} is there twice", names[i]);
  }
  for (const std::string_view name : kRequired) {
    if (!columns.contains(name))
      return fail("there is no column {}; a trace has {}", name, join(kRequired, ","));
  }
  return columns;
}

}  // namespace

Result<std::vector<TraceJob>> parse_trace(std::string_view text, const std::string& file_name) {
  const Csv csv = TRY(parse_csv(text, "submit_s", file_name));
  const auto at = [&](const CsvRow& row) { return fmt::format("{}:{}", file_name, row.line); };
  const Result<Columns> columns = find_columns(csv.header.cells);
  if (!columns) return columns.error().within(at(csv.header));
  std::vector<TraceJob> jobs;
  jobs.reserve(csv.rows.size());
  std::unordered_map<std::string, int> lines;
  const bool decimal_point = point_is_decimal(csv, *columns);
  for (const CsvRow& row : csv.rows) {
    Result<TraceJob> job = RowReader(csv, *columns, decimal_point, row).job();
    if (!job) return job.error().within(at(row));
    const auto [first, added] = lines.emplace(job->name, row.line);
    if (!added) return fail("{}: job {} is on line {} too", at(row), job->name, first->second);
    jobs.push_back(*std::move(job));
  }
  // Names break ties, shorter first as numbers go, so that the order of the rows does not matter.
  std::sort(jobs.begin(), jobs.end(), [](const TraceJob& a, const TraceJob& b) {
    if (a.spec.submitted != b.spec.submitted) return a.spec.submitted < b.spec.submitted;
    return a.name.size() != b.name.size() ? a.name.size() < b.name.size() : a.name < b.name;
  });
  for (size_t i = 0; i < jobs.size(); ++i) jobs[i].spec.id = i + 1;
  return jobs;
}

}  // namespace gpurota::replay
