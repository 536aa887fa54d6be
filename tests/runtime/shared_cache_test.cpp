// The disk cache over a long life: its limit, and neighbours that evict, stop or die.
#include <sched.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <set>
#include <thread>

#include "tests/runtime/process.h"
#include "tilecast/cache.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr size_t megabyte = size_t{1} << 20;

fs::path cache_directory() {
  const char* path = nullptr;
  check(tilecast_cache_get_directory(&path));
  return path;
}

void set_age(const fs::path& path, std::chrono::minutes age) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - age);
}

class SharedCache : public ProcessTest {
 protected:
  /// After the first, each compile copies the first's result, so all must be of one kernel.
  SharedCache() {
    wrap_compiler(R"([ -f "$0.so" ] && exec cp "$0.so" "$3"; c++ "$@" && exec cp "$3" "$0.so")");
    environment_["TMPDIR"] = root_;
    EXPECT_THAT(run(), Compiled());
    entry_ = cache_files().at(0);
  }

  /// Adds a file of a megabyte whose name starts as an entry's does.
  fs::path add(char digit, std::chrono::minutes age, const std::string& suffix = ".kernel") {
    fs::path path = cache_ / (std::string(32, digit) + suffix);
    write_file(path, "");
    fs::resize_file(path, megabyte);
    set_age(path, age);
    fs::remove(tally());
    return path;
  }

  Outcome write_again() {
    fs::remove(entry_);
    const Outcome outcome = run();
    EXPECT_THAT(outcome, Compiled());
    return outcome;
  }

  [[nodiscard]] std::set<fs::path> files() const {
    const std::vector<fs::path> list = cache_files();
    return {list.begin(), list.end()};
  }

  fs::path entry_;
};

TEST_F(SharedCache, EvictsTheLongestUnusedToFourFifthsOfTheLimit) {
  std::set<fs::path> kept{entry_};
  for (const int hours : {3, 1, 5, 2, 6, 4}) {
    const fs::path path = add('0' + hours, hours * 1h);
    if (hours <= 3) kept.insert(path);
  }
  environment_["TILECAST_CACHE_LIMIT"] = "7MiB";
  write_again();
  EXPECT_THAT(files(), SizeIs(7));
  environment_["TILECAST_CACHE_LIMIT"] = "5MiB";
  EXPECT_EQ(write_again().errors, "");
  EXPECT_EQ(files(), kept);
}

TEST_F(SharedCache, AHitCountsAsAUse) {
  set_age(entry_, 100h);
  ASSERT_THAT(run(), HitTheDisk());
  const auto used = fs::last_write_time(entry_);
  EXPECT_GT(used, fs::file_time_type::clock::now() - 1h);
  ASSERT_THAT(run(), HitTheDisk());
  EXPECT_EQ(fs::last_write_time(entry_), used);
}

TEST_F(SharedCache, ListsTheDirectoryOnlyWhenTheWritesAddUpToTheLimit) {
  add('1', 1h);
  const size_t entry_bytes = (fs::file_size(entry_) + 4095) / 4096 * 4096;
  environment_["TILECAST_CACHE_LIMIT"] = std::to_string(megabyte + 3 * entry_bytes);
  environment_["TILECAST_LOG"] = "info";
  for (const int sweeps : {1, 0, 0, 1, 0, 0}) {
    EXPECT_EQ(count_of(write_again().errors, "swept the cache"), sweeps);
  }
}

const Scenario clear("clear", [] { check(tilecast_cache_clear()); });

TEST_F(SharedCache, RemovesOnlyItsOwnFiles) {
  std::set<fs::path> kept{
      add('a', 9h, ".kernel.backup"),
      add('a', 9h, ".kernel.tmp-mine"),
      add('a', 9h, "a.kernel"),
      add('a', 9h, ""),
      add('g', 9h),
      add('a', 5min, ".kernel.tmp-writer"),
  };
  const fs::path folder = *kept.insert(cache_ / (std::string(32, 'b') + ".kernel")).first;
  fs::create_directory(folder);
  fs::create_symlink(folder, *kept.insert(cache_ / (std::string(32, 'c') + ".kernel")).first);
  if (const fs::path theirs = add('d', 9h); chown(theirs.c_str(), geteuid() + 1, getegid()) == 0) {
    kept.insert(theirs);
  }
  environment_["TILECAST_CACHE_LIMIT"] = "1MiB";
  for (const Scenario* scenario : {&quantize_once, &clear}) {
    fs::remove(entry_);
    add('e', 1min);
    add('e', 2h, ".kernel.tmp-killed");
    ASSERT_EQ(run(*scenario).status, 0);
    EXPECT_EQ(files(), kept) << scenario->name;
  }
}

TEST_F(SharedCache, KeepsItsLimitAndWritesThroughNoLinkInTheTallysPlace) {
  add('1', 1h);
  write_file(root_ / "mine", "mine");
  fs::create_symlink(root_ / "mine", tally());
  environment_["TILECAST_CACHE_LIMIT"] = "1MiB";
  EXPECT_EQ(write_again().errors, "");
  EXPECT_EQ(files(), std::set{entry_});
  EXPECT_EQ(read_file(root_ / "mine"), "mine");
}

TEST_F(SharedCache, ALimitOfZeroOrAMistypedOneRemovesNothing) {
  const fs::path large = add('1', 1h);
  fs::resize_file(large, 2000 * megabyte);
  environment_["TILECAST_CACHE_LIMIT"] = "50 gigs";
  EXPECT_THAT(write_again().errors, HasSubstr("TILECAST_CACHE_LIMIT is '50 gigs'"));
  environment_["TILECAST_CACHE_LIMIT"] = "0";
  EXPECT_THAT(run(), HitTheDisk());
  EXPECT_EQ(write_again().errors, "");
  EXPECT_EQ(files(), std::set{large});
}

const Scenario beside_clearing("beside_clearing", [] {
  std::atomic<bool> done = false;
  const std::jthread clearing([&] {
    for (; !done; std::this_thread::sleep_for(1ms)) EXPECT_EQ(tilecast_cache_clear(), TILECAST_OK);
  });
  EXPECT_TRUE(quantizes_exactly(group_case()));
  done = true;
});

TEST_F(SharedCache, SixteenProcessesWorkWhileAllClearAndEvict) {
  environment_["TILECAST_CACHE_LIMIT"] = std::to_string(fs::file_size(entry_));
  const std::vector<Outcome> outcomes = run_together(16, beside_clearing);
  EXPECT_THAT(outcomes, Each(testing::AnyOf(Compiled(), HitTheDisk())));
  EXPECT_THAT(outcomes, Each(testing::Field(&Outcome::errors, IsEmpty())));
}

TEST(CacheCalls, RefuseBadArguments) {
  int64_t value = 0;
  constexpr auto refused = TILECAST_ERROR_INVALID_ARGUMENT;
  EXPECT_EQ(tilecast_cache_get_directory(nullptr), refused);
  EXPECT_EQ(tilecast_cache_get_attribute(TILECAST_CACHE_LIMIT_BYTES, nullptr), refused);
  EXPECT_EQ(tilecast_cache_get_attribute(tilecast_cache_attribute{-1}, &value), refused);
}

int wait_status(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

constexpr const char* not_allowed = "this system does not allow it";

/// Lets a traced child enter and leave one system call. False if it has ended.
bool step(pid_t child) {
  for (int stop = 0; stop < 2; ++stop) {
    ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    if (!WIFSTOPPED(wait_status(child))) return false;
  }
  return true;
}

const Scenario stop_and_kill_writers("stop_and_kill_writers", [] {
  const fs::path directory = cache_directory();
  const fs::path entry = fs::directory_iterator(directory)->path();
  const std::string whole = read_file(entry);
  const QuantizeJob job(group_case());
  const auto start_writer = [&](bool traced) {
    const pid_t child = fork();
    if (child != 0) return child;
    if (traced && (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0 || raise(SIGSTOP) != 0)) {
      _exit(1);
    }
    _exit(runs_exactly(job) ? 0 : 1);
  };
  // The rename is followed by fewer calls than this that touch the cache.
  constexpr int calls_after_rename = 20;
  for (int calls = 0, published = 0; published < calls_after_rename; ++calls) {
    fs::remove_all(directory);
    fs::create_directory(directory);
    const pid_t writer = start_writer(true);
    if (!WIFSTOPPED(wait_status(writer))) FAIL() << not_allowed;
    while (fs::is_empty(directory)) ASSERT_TRUE(step(writer));
    for (int call = 0; call < calls; ++call) ASSERT_TRUE(step(writer));
    if (fs::exists(entry)) {
      EXPECT_TRUE(read_file(entry) == whole) << calls;
      ++published;
    }
    EXPECT_EQ(wait_status(start_writer(false)), 0) << calls;
    kill(writer, SIGKILL);
    wait_status(writer);
    EXPECT_TRUE(read_file(entry) == whole) << calls;
  }
});

// A kill at a random time would hardly ever meet the write, so this takes every system call in it.
TEST_F(SharedCache, AWriterStoppedAndKilledAtAnyPointHarmsNoOther) {
  fs::remove(tally());
  const Outcome outcome = run(stop_and_kill_writers);
  if (count_of(outcome.output, not_allowed) != 0) GTEST_SKIP() << "needs ptrace";
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.errors, "");
}

/// Puts a disk of `bytes` in the cache's place, which only this process sees.
bool mount_small_disk(size_t bytes) {
  const std::string user = "0 " + std::to_string(geteuid()) + " 1";
  const std::string group = "0 " + std::to_string(getegid()) + " 1";
  if (unshare(CLONE_NEWNS) != 0) {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user);
    write_file("/proc/self/gid_map", group);
  }
  const std::string options = "size=" + std::to_string(bytes);
  return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("tmpfs", cache_directory().c_str(), "tmpfs", 0, options.c_str()) == 0;
}

const Scenario on_a_full_disk("on_a_full_disk", [] {
  if (!mount_small_disk(4096)) FAIL() << not_allowed;
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(quantizes_exactly(group_case()));
  EXPECT_TRUE(fs::is_empty(cache_directory()));
});

TEST_F(SharedCache, AFullDiskCostsOneWarningAndKeepsNoPart) {
  const Outcome outcome = run(on_a_full_disk);
  if (count_of(outcome.output, not_allowed) != 0) GTEST_SKIP() << "needs a mount namespace";
  EXPECT_THAT(outcome, Compiled());
  EXPECT_THAT(outcome.errors, HasSubstr("No space left"));
  EXPECT_EQ(count_of(outcome.errors, "\n"), 1);
}

// As with a stale handle on NFS, the name is there but the file cannot be opened.
TEST_F(SharedCache, AnEntryThatCannotBeOpenedIsReplaced) {
  fs::remove(entry_);
  fs::create_symlink(entry_, entry_);
  EXPECT_THAT(run(), Compiled());
  EXPECT_THAT(run(), HitTheDisk());
}

TEST_F(SharedCache, ALibraryWithAnotherGeneratorOrOtherOptionsMisses) {
  // The key is the spec, the generator's hash, and the compiler with its options.
  const std::string entry = read_file(entry_);
  const std::string end_of_spec = "target=emulator\\n";
  ASSERT_THAT(entry, HasSubstr(end_of_spec));
  const std::string generator = entry.substr(entry.find(end_of_spec) + end_of_spec.size(), 16);

  const std::string library = read_file(loaded_library("libtilecast.so"));
  const auto run_with = [&](const std::string& text, const std::string& replacement) {
    std::string changed = library;
    for (size_t at = 0; (at = changed.find(text, at)) != std::string::npos; ++at) {
      changed.replace(at, text.size(), replacement);
    }
    write_file(root_ / loaded_library("libtilecast.so").filename(), changed);
    return run();
  };
  environment_["LD_LIBRARY_PATH"] = root_;
  EXPECT_THAT(run_with(generator, generator), HitTheDisk());
  EXPECT_THAT(run_with(generator, std::string(16, '0')), Compiled());
  EXPECT_THAT(run_with("-fno-math-errno", "-fno-exceptions"), Compiled());
}

}  // namespace
}  // namespace tilecast::test
