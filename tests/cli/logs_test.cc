// Reading a log as it is written.
#include <fcntl.h>

#include "cli/logs/follower.h"
#include "tests/support/testing.h"

namespace gpurota::cli {
namespace {

using test::must;

void append(const std::string& path, std::string_view text) {
  must(write_all(must(open_file(path, O_WRONLY | O_CREAT | O_APPEND)).get(), text));
}

TEST(LogReader, FollowsALogThatAppearsGrowsShrinksAndIsReplaced) {
  const auto directory = test::scratch();
  const std::string path = directory.path() + "/log";
  proto::LogReader log(path);
  EXPECT_EQ(must(log.read()).data(), "");
  append(path, "one");
  EXPECT_EQ(must(log.read()).data(), "one");
  append(path, "two");
  EXPECT_EQ(must(log.read()).data(), "two");
  must(open_file(path, O_WRONLY | O_TRUNC));
  append(path, "3");
  EXPECT_EQ(must(log.read()).data(), "3");
  append(path, "last");
  must(replace_file(path, "of another file"));
  EXPECT_EQ(must(log.read()).data(), "last");
  EXPECT_EQ(must(log.read()).data(), "of another file");
  EXPECT_EQ(must(log.read()).data(), "");
}

TEST(LogReader, SkipsWhatWasThereBeforeTheJobsIdWasKnown) {
  const auto directory = test::scratch();
  const std::string path = directory.path() + "/[x]-train-12.out";
  append(path, "old");
  proto::LogPlaces before;
  for (const proto::LogPlace& end : ends_of_possible_logs(directory.path() + "/[x]-%x-%j.out"))
    before.set(end);
  append(path, "new");
  EXPECT_EQ(must(proto::LogReader(path, std::move(before)).read()).data(), "new");
}

}  // namespace
}  // namespace gpurota::cli
