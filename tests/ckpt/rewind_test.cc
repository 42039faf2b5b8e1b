#include "ckpt/files/rewind.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "ckpt/files/file_identity.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

class Rewind : public ::testing::Test {
 protected:
  Rewind() {
    must(replace_file(path_, "saved"));
    file_.set_path(path_);
    file_.set_size(5);
    file_.set_ending(must(ckpt::ending_of(must(open_file(path_, O_RDONLY)).get(), 5)));
    must(replace_file(path_, "saved, and more"));
  }

  TempDirectory directory_ = scratch();
  std::string path_ = must(absolute_path(directory_.path())) + "/results";
  proto::WrittenFile file_;
};

TEST_F(Rewind, NeitherAnEarlierCopyNorWhatACrashLeftIsOverwritten) {
  must(replace_file(path_ + ".before-rewind-1", "earlier"));
  must(replace_file(path_ + ".before-rewind-2.partial", "sav"));
  ASSERT_EQ(::symlink("nowhere", (path_ + ".before-rewind-3").c_str()), 0);
  EXPECT_EQ(must(ckpt::rewind_file(file_)), path_ + ".before-rewind-4");
  EXPECT_EQ(must(read_file(path_)), "saved");
  EXPECT_EQ(must(read_file(path_ + ".before-rewind-1")), "earlier");
  EXPECT_EQ(must(read_file(path_ + ".before-rewind-2.partial")), "sav");
  EXPECT_EQ(must(read_file(path_ + ".before-rewind-4")), "saved, and more");
}

TEST_F(Rewind, AFileThatWasWrittenAnewIsLeftAlone) {
  must(replace_file(path_, "something else"));
  EXPECT_TRUE(contains(error_of(ckpt::rewind_file(file_)), "written anew"));
  EXPECT_EQ(must(read_file(path_)), "something else");
}

TEST_F(Rewind, NoLinkLeadsToTheFileThatIsCut) {
  const std::string directory = parent_of(path_);
  ASSERT_EQ(::symlink("results", (directory + "/link").c_str()), 0);
  ASSERT_EQ(::symlink(".", (directory + "/here").c_str()), 0);
  for (const char* way : {"/link", "/here/results"}) {
    file_.set_path(directory + way);
    EXPECT_FALSE(ckpt::check_rewind(file_)) << way;
    EXPECT_FALSE(ckpt::rewind_file(file_)) << way;
  }
  EXPECT_EQ(must(read_file(path_)), "saved, and more");
}

TEST_F(Rewind, AFileIsNotCutUnlessItsCopyWasMade) {
  const std::string longest = parent_of(path_) + "/" + std::string(250, 'n');
  ASSERT_EQ(::rename(path_.c_str(), longest.c_str()), 0);
  file_.set_path(longest);
  EXPECT_TRUE(contains(error_of(ckpt::rewind_file(file_)), "cannot keep"));
  EXPECT_EQ(must(read_file(longest)), "saved, and more");
}

TEST_F(Rewind, ACheckpointNamesTheFilesThatCanInvalidateIt) {
  proto::ImageManifest manifest;
  EXPECT_TRUE(ckpt::checkpoint_notes(manifest, false).empty());
  *manifest.mutable_dependencies()->add_written() = file_;
  EXPECT_TRUE(contains(ckpt::checkpoint_notes(manifest, false).at(0), path_));
  EXPECT_TRUE(contains(ckpt::checkpoint_notes(manifest, false).at(0), "--rewind-files"));
  EXPECT_TRUE(contains(ckpt::checkpoint_notes(manifest, true).at(0), "kept aside"));
}

TEST(Identity, ALibraryWithNoBuildIdIsKnownByAllItsBytesWhileTheAllowanceLasts) {
  const TempDirectory directory = scratch();
  Bytes allowance = mebibytes(10);
  const auto identity = [&](const std::string& content) {
    must(replace_file(directory.path() + "/library", content));
    return must(
        ckpt::library_identity(must(open_file(directory.path() + "/library", O_RDONLY)).get(), allowance));
  };
  std::string library = "\177ELF\2" + std::string(3 << 20, '\377');
  const std::string before = identity(library);
  EXPECT_TRUE(before.starts_with("hash "));
  EXPECT_EQ(identity(library), before);
  library[2 << 20] = 0;
  EXPECT_NE(identity(library), before);
  EXPECT_EQ(identity(std::string(100, 'x')), "");
  EXPECT_EQ(identity(library), "");
}

}  // namespace
}  // namespace gpurota::test
