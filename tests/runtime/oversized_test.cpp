// Each parser refuses input that is far over its limit, with little memory to do it in.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/runtime/process.h"
#include "tilecast/manifest.h"
#include "tilecast/pack.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t huge_bytes = size_t{1} << 36;
constexpr size_t spare_bytes = size_t{96} << 20;

class Oversized : public ProcessTest {
 protected:
  // Freed memory that AddressSanitizer holds back would count against the cap.
  Oversized() { environment_["ASAN_OPTIONS"] = "quarantine_size_mb=0"; }
};

void cap_memory() {
  const size_t mapped = std::stoull(read_file("/proc/self/statm")) * getpagesize();
  const rlimit limit{mapped + spare_bytes, mapped + spare_bytes};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

/// `start`, and then zeros that take no room.
fs::path huge_file(const std::string& start) {
  const fs::path path = fs::path(std::getenv("TILECAST_CACHE_DIR")).replace_filename("huge");
  write_file(path, start);
  fs::resize_file(path, huge_bytes);
  return path;
}

const char* huge_memory(const std::string& start) {
  auto* bytes = static_cast<char*>(mmap(nullptr, huge_bytes, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (bytes == MAP_FAILED) throw std::bad_alloc();
  start.copy(bytes, start.size());
  return bytes;
}

void expect_too_large(tilecast_status status, const std::string& cause) {
  EXPECT_THAT(status, testing::AnyOf(TILECAST_ERROR_INVALID_ARGUMENT, TILECAST_ERROR_FILE));
  EXPECT_THAT(tilecast_last_error(), testing::HasSubstr(cause));
}

const Scenario huge_texts("huge_texts", [] {
  std::string words(2 * spare_bytes, 'a');
  for (size_t i = 1; i < 8192; i += 2) words[i] = ' ';
  std::string lists = "quantize";
  for (const char* field : {"width", "group", "align", "threads", "rows", "top-k"}) {
    lists += std::string(" ") + field + "=1";
    for (int value = 2; value < 100; ++value) lists += "," + std::to_string(value);
  }
  std::string lines;
  while (lines.size() < (size_t{15} << 20)) lines += "amax\n";
  const char* zeros = huge_memory("");
  cap_memory();

  char* result = nullptr;
  expect_too_large(tilecast_emit(words.c_str(), TILECAST_STAGE_SPEC, &result, nullptr), "limit");
  const auto expand = [&](std::string_view text) {
    return tilecast_manifest_expand(text.data(), text.size(), "sm_90a", &result);
  };
  expect_too_large(expand({zeros, huge_bytes}), "over the limit");
  expect_too_large(expand(std::string_view(words).substr(0, size_t{15} << 20)), "over the limit");
  expect_too_large(expand(lists), "combinations");
  expect_too_large(expand(lines), "combinations");
  for (const fs::path& path : {huge_file("amax width=1\n"), fs::path("/dev/zero")}) {
    expect_too_large(tilecast_manifest_compile_file(path.c_str(), TILECAST_DEVICE_EMULATOR, 1),
                     "over the limit");
  }
});

TEST_F(Oversized, SpecsAndManifestsAreRefused) {
  EXPECT_THAT(run(huge_texts), SucceededWith(0, 0));
}

const Scenario huge_packs("huge_packs", [] {
  const std::string start =
      "tilecast-pack 1 60000000000 60000000000 " + std::string(32, '0') + '\n';
  const char* in_memory = huge_memory(start);
  cap_memory();
  expect_too_large(tilecast_pack_load_memory(in_memory, huge_bytes), "an index of over");
  expect_too_large(tilecast_pack_load_file(huge_file(start).c_str()), "an index of over");
  expect_too_large(tilecast_pack_verify(huge_file("").c_str()), "not a pack");
});

TEST_F(Oversized, PacksAreRefused) { EXPECT_THAT(run(huge_packs), SucceededWith(0, 0)); }

const Scenario huge_neighbours("huge_neighbours", [] {
  const QuantizeJob job(group_case());
  setenv("TILECAST_TUNING_FILE", huge_file("tilecast-tuning 1\n").c_str(), 1);
  cap_memory();
  EXPECT_EQ(job.run(), TILECAST_ERROR_COMPILATION);
  EXPECT_THAT(tilecast_last_error(), testing::HasSubstr("the entry was passed over"));
});

TEST_F(Oversized, CacheEntriesAndTuningFilesArePassedOver) {
  // A real compiler would inherit the cap.
  wrap_compiler(R"(mkdir "$0.ran" || { echo the entry was passed over; exit 1; })");
  ASSERT_THAT(run(), Compiled());
  fs::resize_file(cache_files().at(0), huge_bytes);
  const Outcome outcome = run(huge_neighbours);
  EXPECT_THAT(outcome, SucceededWith(0, 0));
  EXPECT_THAT(outcome.errors, testing::HasSubstr("over the limit"));
}

}  // namespace
}  // namespace tilecast::test
