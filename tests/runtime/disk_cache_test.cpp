#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

#include "tests/runtime/process.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using testing::AnyOf;
using testing::Each;
using testing::HasSubstr;
using testing::SizeIs;

class DiskCache : public ProcessTest {
 protected:
  /// Fills the cache, and gives its one entry.
  fs::path first_entry() {
    EXPECT_THAT(run(), Compiled());
    EXPECT_THAT(cache_files(), SizeIs(1));
    return cache_files().at(0);
  }

  void expect_repair() {
    EXPECT_THAT(run(), Compiled());
    EXPECT_THAT(run(), HitTheDisk());
  }

  void expect_one_warning(const Scenario& scenario, const std::string& cause) {
    const Outcome outcome = run(scenario);
    EXPECT_THAT(outcome, SucceededWith(2, 0));
    EXPECT_EQ(count_of(outcome.errors, "\n"), 1) << outcome;
    EXPECT_THAT(outcome.errors, HasSubstr(cause));
    EXPECT_THAT(outcome.errors, HasSubstr("TILECAST_CACHE_DIR"));
  }
};

void run_two_kernels_twice() {
  for (const int64_t width : {256, 384, 256, 384}) {
    EXPECT_TRUE(quantizes_exactly(group_case(4, width)));
  }
}

const Scenario two_kernels_twice("two_kernels_twice", run_two_kernels_twice);

const Scenario with_no_space("with_no_space", [] {
  // The driver may make files of its own while it creates the context.
  const Memory first_use(1, device());
  std::signal(SIGXFSZ, SIG_IGN);
  const rlimit limit{2048, 2048};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  run_two_kernels_twice();
});

const Scenario with_open_umask("with_open_umask", [] {
  umask(0);
  EXPECT_TRUE(quantizes_exactly(group_case()));
});

TEST_F(DiskCache, ServesAnotherProcessAtANewPathAndTime) {
  use_test_device();
  const fs::path entry = first_entry();
  fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1000));
  fs::rename(cache_, root_ / "moved");
  environment_["TILECAST_CACHE_DIR"] = root_ / "moved";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, HitTheDisk());
  EXPECT_EQ(outcome.errors, "");
}

TEST_F(DiskCache, RebuildsADamagedEntry) {
  const fs::path entry = first_entry();
  const std::string good = read_file(entry);
  ASSERT_TRUE(good.starts_with("tilecast-kernel 1 "));
  const auto altered = [&](size_t at) {
    std::string bytes = good;
    bytes[at] ^= 2;
    return bytes;
  };
  const size_t body = good.find('\n') + 1;
  const std::map<std::string, std::string> damages{
      {"empty", ""},
      {"only the header", good.substr(0, body)},
      {"a byte short", good.substr(0, good.size() - 1)},
      {"a byte long", good + '\0'},
      {"another version", altered(good.find('1'))},
      {"altered launch description", altered(good.find("]]", body) - 1)},
      {"altered binary", altered(good.size() / 2)},
  };
  for (const auto& [name, bytes] : damages) {
    SCOPED_TRACE(name);
    write_file(entry, bytes);
    expect_repair();
  }
}

TEST_F(DiskCache, RebuildsAHugeEntry) {
  fs::resize_file(first_entry(), size_t{1} << 36);
  expect_repair();
}

TEST_F(DiskCache, ReplacesANamedPipe) {
  const fs::path entry = first_entry();
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
  expect_repair();
}

TEST_F(DiskCache, IgnoresAnEntryStoredUnderAnotherKernelsName) {
  ASSERT_THAT(run(two_kernels_twice), SucceededWith(2, 0));
  const std::vector<fs::path> entries = cache_files();
  ASSERT_THAT(entries, SizeIs(2));
  write_file(entries[0], read_file(entries[1]));
  EXPECT_THAT(run(two_kernels_twice), SucceededWith(1, 1));
}

TEST_F(DiskCache, UsesItsOwnBytesAndCleansUpWhenTheRenameFails) {
  const fs::path entry = first_entry();
  fs::remove(entry);
  fs::create_directory(entry);
  EXPECT_THAT(run(), Compiled());
  EXPECT_THAT(cache_files(), SizeIs(1));
}

TEST_F(DiskCache, IsPrivateWhateverTheUmask) {
  cache_ = root_ / "new/cache";
  environment_["TILECAST_CACHE_DIR"] = cache_ / "";
  ASSERT_THAT(run(with_open_umask), Compiled());
  EXPECT_EQ(fs::status(root_ / "new").permissions(), fs::perms{0700});
  EXPECT_EQ(fs::status(cache_).permissions(), fs::perms{0700});
  EXPECT_EQ(fs::status(cache_files().at(0)).permissions(), fs::perms{0600});
}

TEST_F(DiskCache, DistrustsAnEntryThatOthersCanWrite) {
  const fs::path entry = first_entry();
  for (const fs::perms permission : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(entry, permission, fs::perm_options::add);
    expect_repair();
  }
}

TEST_F(DiskCache, DistrustsAnEntryOfAnotherUser) {
  if (chown(first_entry().c_str(), geteuid() + 1, getegid()) != 0) GTEST_SKIP() << "needs root";
  expect_repair();
}

TEST_F(DiskCache, SixteenColdProcessesLeaveOneGoodEntry) {
  EXPECT_THAT(run_together(16), Each(AnyOf(Compiled(), HitTheDisk())));
  EXPECT_THAT(cache_files(), SizeIs(1));
  EXPECT_THAT(run(), HitTheDisk());
}

TEST_F(DiskCache, DefaultsToXdgAndThenHome) {
  environment_["TILECAST_CACHE_DIR"] = "";
  environment_["HOME"] = root_ / "home";
  environment_["XDG_CACHE_HOME"] = root_ / "xdg";
  cache_ = root_ / "xdg/tilecast";
  first_entry();
  environment_["XDG_CACHE_HOME"] = "relative/and/so/ignored";
  cache_ = root_ / "home/.cache/tilecast";
  first_entry();
}

TEST_F(DiskCache, RunsFromMemoryWithNoHome) {
  for (const char* name : {"TILECAST_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) {
    environment_[name] = std::nullopt;
  }
  expect_one_warning(two_kernels_twice, "HOME");
}

TEST_F(DiskCache, RunsFromMemoryWhenTheDirectoryIsAFile) {
  write_file(cache_, "mine");
  expect_one_warning(two_kernels_twice, cache_);
  EXPECT_EQ(read_file(cache_), "mine");
}

TEST_F(DiskCache, RunsFromMemoryWhenTheDirectoryIsReadOnly) {
  // Not even root can create a file here.
  environment_["TILECAST_CACHE_DIR"] = "/proc/self";
  expect_one_warning(two_kernels_twice, "/proc/self");
}

TEST_F(DiskCache, RunsFromMemoryWhenAWriteFallsShort) {
  // The limit on file sizes would stop the emulator's compiler too.
  TILECAST_SKIP_WITHOUT_GPU();
  use_test_device();
  expect_one_warning(with_no_space, cache_);
  EXPECT_THAT(cache_files(), SizeIs(0));
}

TEST_F(DiskCache, FollowsTheCompilersContentsNotItsPath) {
  wrap_compiler("# version 1");
  ASSERT_THAT(run(), Compiled());
  fs::copy(root_ / "compiler", root_ / "copy");
  environment_["TILECAST_HOST_CXX"] = root_ / "copy";
  EXPECT_THAT(run(), HitTheDisk());
  wrap_compiler("# version 2");
  EXPECT_THAT(run(), Compiled());
}

}  // namespace
}  // namespace tilecast::test
