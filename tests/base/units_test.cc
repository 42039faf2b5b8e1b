#include "base/units.h"

#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

TEST(Units, SizesAreBinaryInEverySpelling) {
  for (const char* text : {"2G", "2g", "2GB", "2GiB", "2 gib", " 2048M ", "2097152K", "2147483648B"}) {
    EXPECT_EQ(must(parse_size(text)).count, 2ULL << 30) << text;
  }
  EXPECT_EQ(must(parse_size("1.5K")).count, 1536U);
  EXPECT_EQ(must(parse_size("0")).count, 0U);
}

TEST(Units, WhatIsNotASizeIsRefused) {
  for (const char* text :
       {"", "512", "-1G", "G", "2X", "2Gi B", "1e3M", "1.2.3M", "2BB", "99999999P", "nanG"}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
}

TEST(Units, DurationsAreReadInBothForms) {
  const std::vector<std::pair<const char*, double>> cases{
      {"90s", 90},    {"1h30m", 5400},   {"1H 30M", 5400},      {"1.5h", 5400}, {"500ms", 0.5},
      {"2d", 172800}, {"1:30:05", 5405}, {"1-02:00:00", 93600}, {"0", 0}};
  for (const auto& [text, seconds] : cases) EXPECT_EQ(must(parse_duration(text)).count(), seconds) << text;
}

TEST(Units, ABareNumberIsMinutesOnlyWhereThatIsAsked) {
  EXPECT_EQ(must(parse_duration("30", BareNumber::kMinutes)).count(), 1800);
  EXPECT_TRUE(contains(error_of(parse_duration("30")), "30s, 30m or 30h"));
}

TEST(Units, WhatIsNotADurationIsRefused) {
  // 1:30 could be minutes and seconds, or hours and minutes.
  for (const char* text : {"", "h", "-5s", "5x", "30m1h", "1h1h", "1h30", "1:30", "1:2:3:4", "1:2:", "1-2",
                           "1e9s", "999999999d"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
}

TEST(Units, ArePrintedBriefly) {
  EXPECT_EQ(format_size({0}), "0 B");
  EXPECT_EQ(format_size(mebibytes(1536)), "1.5 GiB");
  EXPECT_EQ(format_size(mebibytes(512)), "512 MiB");
  const std::vector<std::pair<double, const char*>> cases{{0, "0s"},       {0.02, "20ms"}, {1.54, "1.5s"},
                                                          {45, "45s"},     {59.7, "1m"},   {5400, "1h30m"},
                                                          {183600, "2d3h"}};
  for (const auto& [seconds, text] : cases) EXPECT_EQ(format_duration(Seconds(seconds)), text);
}

}  // namespace
}  // namespace gpurota::test
