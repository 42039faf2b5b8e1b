// What users read: text, tables and JSON.
#include "cli/output.h"

#include <cmath>

#include "tests/support/testing.h"

namespace gpurota::cli {
namespace {

TEST(Output, TextInAnyScriptIsLeftAlone) { EXPECT_EQ(printable("naïve 模型 🚀"), "naïve 模型 🚀"); }

TEST(Output, NothingThatSteersATerminalGetsThrough) {
  EXPECT_EQ(printable(std::string("a\n\t\r\x1b[2J\x7f\0", 10)), R"(a\n\t\x0d\x1b[2J\x7f\x00)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\xe2\x80\xae)");
}

TEST(Output, BytesThatAreNotUtf8AreShownAsBytes) {
  EXPECT_EQ(printable("\xff\x80"), R"(\xff\x80)");
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)");
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");
  EXPECT_EQ(printable("\xe6\xa8x\xe6"), R"(\xe6\xa8x\xe6)");
}

TEST(Output, WordsAreQuotedForAShell) {
  EXPECT_EQ(shell_words({"a/b=c", "", "x y", "it's"}), R"(a/b=c '' 'x y' 'it'\''s')");
}

TEST(Output, ColumnsLineUp) {
  Table table({">JOB", "NAME", "NOTE"});
  table.add({"7", "naïve", ""});
  table.add({"1234", "", "a\nb"});
  EXPECT_EQ(table.render(), " JOB  NAME   NOTE\n   7  naïve\n1234  -      a\\nb\n");
}

TEST(Output, JsonKeepsItsOrderAndIsAlwaysValid) {
  const Json value = Json::Object{{"z", "\xff\x1b"}, {"a", or_null(0.0)}, {"n", NAN}, {"e", Json::Array{}}};
  EXPECT_EQ(value.dump(), "{\n  \"z\": \"\\ufffd\\u001b\",\n  \"a\": null,\n  \"n\": null,\n  \"e\": []\n}");
}

}  // namespace
}  // namespace gpurota::cli
