// `gpurota simulate` as a program, and its schedules for public traces as an independent audit judges them.
#include <map>

#include "base/process.h"
#include "base/text.h"
#include "tests/support/testing.h"

namespace gpurota {
namespace {

using test::contains;
using test::must;

constexpr double kHour = 3600;
const std::string kExample = GPUROTA_SOURCE_DIR "/examples/small-lab";

using Figures = std::map<std::string, double, std::less<>>;

ProgramOutput run(std::vector<std::string> argv) {
  return must(run_program({.argv = std::move(argv)}, Seconds(280)));
}

/// The first number given for each name, in lines of `name number` or of indented JSON.
Figures figures_in(const std::string& text) {
  Figures figures;
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line, " \":,");
    if (words.size() != 2) continue;
    if (const auto number = parse_number<double>(words[1])) figures.emplace(words[0], *number);
  }
  return figures;
}

void expect_audit(const std::string& name, const Figures& at_least, const Figures& at_most) {
  const std::string audit = GPUROTA_SHARED_DIR "/tools/audit-replay";
  const std::string scenario = GPUROTA_SHARED_DIR "/scenarios/" + name;
  if (!path_exists(audit) || !path_exists(scenario)) GTEST_SKIP() << "needs " << audit << " and " << scenario;
  const TempDirectory directory = test::scratch();
  const std::string stints = directory.path() + "/stints.csv";
  const ProgramOutput simulated = run({GPUROTA_PROGRAM, "simulate", scenario, "--stints", stints, "--json"});
  ASSERT_EQ(simulated.exit_code, 0) << simulated.text;
  const ProgramOutput audited = run({audit, scenario, stints});
  ASSERT_EQ(audited.exit_code, 0) << audited.text;
  Figures figures = figures_in(audited.text);
  EXPECT_EQ(figures.at("violations"), 0);
  for (const auto& [figure, least] : at_least) EXPECT_GE(figures.at(figure), least) << figure;
  for (const auto& [figure, most] : at_most) EXPECT_LE(figures.at(figure), most) << figure;
  figures.erase("violations");
  const Figures own = figures_in(simulated.text);
  for (const auto& [figure, value] : figures) {
    EXPECT_NEAR(own.at(figure), value, figure.ends_with("_s") ? 0.51 : 0.011) << figure;
  }
}

Figures quality(double delivered, double worst_account, double worst_week, double goodput) {
  return {{"delivered_of_owed_pct", delivered},
          {"worst_account_pct", worst_account},
          {"worst_week_pct", worst_week},
          {"occupancy_pct", 99},
          {"goodput_pct", goodput}};
}

TEST(Audit, PhillyCrowded) {
  expect_audit("philly-crowded", quality(99, 97, 92.7, 98.5),
               {{"debug_wait_p90_s", 20}, {"gang_wait_p90_s", 24 * kHour}, {"gang_wait_max_s", 94 * kHour}});
}

TEST(Audit, PhillyFull) {
  expect_audit("philly-full", quality(99.5, 98, 89.2, 98.5),
               {{"debug_wait_p90_s", 20},
                {"wait_p50_s", 24},
                {"gang_wait_p90_s", kHour},
                {"gang_wait_max_s", 35 * kHour}});
}

TEST(Audit, HeliosGangs) {
  expect_audit("helios-gangs", quality(99.5, 98, 99.25, 97.5),
               {{"debug_wait_p90_s", 20},
                {"wait_p50_s", 24},
                {"gang_wait_p90_s", 6 * kHour},
                {"gang_wait_max_s", 26 * kHour}});
}

TEST(Simulate, ShowsByAccountWhatOtherBudgetsWouldChange) {
  const TempDirectory directory = test::scratch();
  const std::string budgets = directory.path() + "/budgets.toml";
  must(replace_file(budgets, "[accounts.students]\nshare = 1\n"));
  const ProgramOutput output = run({GPUROTA_PROGRAM, "simulate", "--history", kExample + "/jobs.csv",
                                    "--budgets", budgets, "--hosts", "8", "--gpus", "8"});
  EXPECT_EQ(output.exit_code, 0);
  EXPECT_TRUE(contains(output.text, "vision/video takes no jobs in these budgets"));
  EXPECT_TRUE(contains(output.text, "as recorded -> as replayed"));
}

TEST(Simulate, RefusesWrongUseInOneLine) {
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{}, "name either"},
      {{kExample, "--policy", "lottery"}, "fair-tree"},
      {{kExample, "--hosts", "2"}, "--hosts goes with --history"},
      {{"--history", kExample + "/jobs.csv"}, "--history needs --budgets"},
      {{kExample + "/none"}, "scenario.toml"},
      {{kExample, "--stints", kExample + "/none/stints.csv"}, "stints.csv"}};
  for (auto [argv, cause] : cases) {
    argv.insert(argv.begin(), {GPUROTA_PROGRAM, "simulate"});
    const ProgramOutput output = run(argv);
    EXPECT_EQ(output.exit_code, 2) << cause;
    EXPECT_TRUE(contains(output.text, cause));
    EXPECT_EQ(split(output.text, "\n").size(), 1U) << output.text;
  }
}

}  // namespace
}  // namespace gpurota
