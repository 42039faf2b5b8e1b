#include "ckpt/tiers/shared_tier.h"

#include <sys/stat.h>

#include <future>
#include <thread>

#include "base/process.h"
#include "ckpt/image/image.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

using namespace ckpt::tiers;

ino_t inode_of(const std::string& path) {
  struct stat status {};
  EXPECT_EQ(::stat(path.c_str(), &status), 0) << path;
  return status.st_ino;
}

class Shared : public ::testing::Test {
 protected:
  Shared() { must(make_directories(top, 0700)); }

  [[nodiscard]] SharedTier tier() const { return {top, must(tier_id(top, true)), "c"}; }

  /// Each image has one pack in common with the others, and a file of its own.
  Offer offer(uint64_t number) {
    const std::string directory = fmt::format("{}/local/{}", root.path(), number);
    must(make_directories(directory, 0700));
    must(replace_file(directory + "/a.pack", std::string(3000, 'w')));
    must(replace_file(directory + "/index", fmt::format("image {}", number)));
    Offer made{.job = 7, .number = number, .directory = directory};
    made.parked.add_processes(2);
    return made;
  }

  SharedRef put(const Offer& offered) { return {7, offered.number, must(tier().put(offered, transfer))}; }
  [[nodiscard]] std::string shared(const std::string& name) const { return top + "/c/7/" + name; }

  ::testing::AssertionResult is_damaged(const SharedRef& image) {
    const auto got = tier().get(image, nullptr, transfer);
    if (!got && ckpt::image::is_damage(got.error())) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << error_of(got);
  }

  TempDirectory root = scratch();
  std::string top = root.path() + "/share";
  Transfer transfer;
};

TEST_F(Shared, AnImageComesBackWithItsParkedStateAndNothingThatWasAdded) {
  const SharedRef image = put(offer(1));
  must(replace_file(shared("1/data.planted"), "x"));
  must(make_directories(root.path() + "/to", 0700));
  const Folder to = must(Folder::open(root.path() + "/to"));
  EXPECT_EQ(must(tier().get(image, &to, transfer)).processes(0), 2);
  EXPECT_EQ(must(to.list()), (std::vector<std::string>{"a.pack", "index"}));
  EXPECT_EQ(must(to.read_whole("index", 99)), "image 1");
}

TEST_F(Shared, EveryChangeToACopyIsDamage) {
  const std::string pack = shared("1/data.a.pack");
  const std::vector<std::function<void()>> changes{
      [&] { must(replace_file(pack, std::string(2999, 'w') + 'x')); },
      [&] { must(replace_file(pack, std::string(2999, 'w'))); },
      [&] { must(replace_file(pack, std::string(3001, 'w'))); },
      [&] { must(remove_tree(pack)); },
      [&] { ASSERT_EQ(::unlink(pack.c_str()) + ::mkfifo(pack.c_str(), 0600), 0); },
      [&] {
        ASSERT_EQ(::unlink(pack.c_str()) + ::symlink((root.path() + "/local/1/a.pack").c_str(), pack.c_str()),
                  0);
      },
      [&] { must(replace_file(shared("1/index"), must(read_file(shared("1/index"))) + "\x08\x01")); },
      [&] {
        ASSERT_EQ(
            ::rename(shared("1").c_str(), shared("moved").c_str()) + ::symlink("moved", shared("1").c_str()),
            0);
      },
      [&] { must(remove_tree(top + "/c")); }};
  for (size_t i = 0; i < changes.size(); ++i) {
    const SharedRef image = put(offer(1));
    must(tier().get(image, nullptr, transfer));
    changes[i]();
    EXPECT_TRUE(is_damaged(image)) << "change " << i;
  }
}

TEST_F(Shared, AnImageDoesNotPassForAnother) {
  const SharedRef first = put(offer(1));
  ASSERT_EQ(::rename(shared("1").c_str(), shared("2").c_str()), 0);
  EXPECT_TRUE(is_damaged({7, 2, first.digest}));
}

TEST_F(Shared, APackIsCopiedOnceAndOutlivesTheImageThatBroughtIt) {
  Offer second = offer(2);
  second.previous = put(offer(1));
  const SharedRef image = put(second);
  EXPECT_EQ(inode_of(shared("1/data.a.pack")), inode_of(shared("2/data.a.pack")));
  const auto removed = must(tier().remove(
      7, [](uint64_t number) { return number == 1; }, false, transfer));
  ASSERT_EQ(removed.size(), 1);
  EXPECT_LT(removed[0].freed.count, 3000);
  EXPECT_FALSE(path_exists(shared("1")));
  must(tier().get(image, nullptr, transfer));
}

TEST_F(Shared, ADamagedPackIsNotCarriedIntoTheImageOfAStoredJob) {
  Offer second = offer(2);
  second.previous = put(offer(1));
  second.rechecks = true;
  must(replace_file(shared("1/data.a.pack"), std::string(3000, 'x')));
  must(tier().get(put(second), nullptr, transfer));
}

TEST_F(Shared, TheQuotaCountsOnlyWhatIsNew) {
  Offer second = offer(2);
  const SharedRef first = put(offer(1));
  second.quota = {4000};
  EXPECT_TRUE(contains(error_of(tier().put(second, transfer)), "quota"));
  second.previous = first;
  put(second);
}

TEST_F(Shared, ACopyThatIsCutShortLeavesNothingAndALaterOneClearsAwayLitter) {
  Transfer cancelled;
  cancelled.cancel();
  EXPECT_EQ(tier().put(offer(1), cancelled).error().os_code, ECANCELED);
  EXPECT_TRUE(must(list_directory(shared(""))).empty());
  must(make_directories(shared("1.killed"), 0700));
  must(make_directories(shared("2000001.others"), 0700));
  put(offer(1));
  EXPECT_EQ(must(list_directory(shared(""))), (std::vector<std::string>{"1", "2000001.others"}));
}

TEST_F(Shared, ATierThatIsNotMountedIsNeitherWrittenToNorTakenForDamage) {
  const SharedTier known = tier();
  const SharedRef image = put(offer(1));
  must(remove_tree(top));
  must(make_directories(top, 0700));
  EXPECT_TRUE(contains(error_of(known.put(offer(2), transfer)), "mounted"));
  EXPECT_FALSE(ckpt::image::is_damage(known.get(image, nullptr, transfer).error()));
  EXPECT_TRUE(must(list_directory(top)).empty());
}

TEST_F(Shared, RemovalFollowsNoLink) {
  const Offer kept = offer(1);
  put(kept);
  ASSERT_EQ(::symlink(kept.directory.c_str(), shared("2").c_str()), 0);
  must(tier().remove(7, nullptr, false, transfer));
  EXPECT_TRUE(must(tier().jobs()).empty());
  EXPECT_TRUE(path_exists(kept.directory + "/a.pack"));
}

TEST_F(Shared, ALaterFormatAndADirectoryOpenToAllAreRefused) {
  must(replace_file(top + "/id", "gpurota-tier 2\nabc\nmore\n"));
  EXPECT_TRUE(contains(error_of(tier_id(top, true)), "later release"));
  ::chmod(top.c_str(), 0777);
  EXPECT_TRUE(contains(error_of(tier_id(top, true)), "chmod 700"));
}

TEST(Watchdog, LeavesStuckWorkBehindAndStartsNoMoreThanAFew) {
  const Watchdog watchdog(Seconds(0.01));
  std::promise<void> server;
  const auto hang = [answer = server.get_future().share()](Transfer& /*unused*/) {
    answer.wait();
    return Result<>();
  };
  for (int i = 0; i < 8; ++i)
    EXPECT_TRUE(contains(error_of(watchdog.run(std::make_shared<Transfer>(), hang)), "has not answered"));
  EXPECT_TRUE(contains(error_of(watchdog.run(std::make_shared<Transfer>(), hang)), "still"));
  server.set_value();
  EXPECT_TRUE(
      wait_until([&] { return bool(watchdog.run(std::make_shared<Transfer>(), hang)); }, Seconds(60)));
}

}  // namespace
}  // namespace gpurota::test
