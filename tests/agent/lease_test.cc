#include "agent/lease.h"

#include "agent/boot.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

TEST(HostLease, HasRunOutIfItsEndIsNoTime) {
  const TempDirectory directory = scratch();
  const auto left_with = [&](const char* end) {
    must(replace_file(directory.path() + "/lease",
                      fmt::format("gpurota-lease-1 {} {}\n", agent::boot_id(), end)));
    return agent::HostLease(directory.path()).left().count();
  };
  EXPECT_GT(left_with("9000000000.000"), 0);
  for (const char* end : {"inf", "nan", "soon"}) EXPECT_LE(left_with(end), 0) << end;
}

}  // namespace
}  // namespace gpurota::test
