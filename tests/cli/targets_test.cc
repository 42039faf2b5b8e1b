#include "cli/hosts/targets.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace gpurota::cli {
namespace {

std::string expanded(std::string_view text) {
  const auto targets = parse_targets(text);
  if (!targets) return "error: " + targets.error().message;
  std::vector<std::string> names;
  for (const proto::Target& target : *targets) names.push_back(name_of(target));
  return join(names, " ");
}

TEST(Targets, RangesKeepTheirWidthAndCombine) {
  EXPECT_EQ(expanded("gpu7"), "gpu7");
  EXPECT_EQ(expanded("gpu7:0"), "gpu7:0");
  EXPECT_EQ(expanded("gpu[008-010]"), "gpu008 gpu009 gpu010");
  EXPECT_EQ(expanded("n[9-10,3].lab,login"), "n9.lab n10.lab n3.lab login");
  EXPECT_EQ(expanded("r[1-2]g[1]:[0-1]"), "r1g1:0 r1g1:1 r2g1:0 r2g1:1");
  EXPECT_EQ(expanded("n[4294967295]"), "n4294967295");
}

TEST(Targets, AnythingElseIsRefusedAndNeverReadAsSomethingNear) {
  for (const char* text :
       {"", "a,", "a[", "a]", "a[]", "a[1,]", "a[3-1]", "a[1-]", "a[x]", "a[[1]]", "a:", "a:x", "a:-1",
        "a:0:1", ":0", "a b", "a\xff", "a[0-4294967295]", "a[1-200]b[1-200]"}) {
    EXPECT_TRUE(expanded(text).starts_with("error: ")) << text << " gave " << expanded(text);
  }
}

}  // namespace
}  // namespace gpurota::cli
