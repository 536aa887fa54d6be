// Damaged, oversized and old packs, and the API that builds and inspects them.
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "tests/packs/pack_files.h"
#include "tests/packs/sample.h"

namespace tilecast::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

testing::AssertionResult fails(tilecast_status status, tilecast_status expected,
                               const std::string& cause) {
  const std::string message = tilecast_last_error();
  return testing::AssertionResult(status == expected && message.find(cause) != message.npos)
         << "status " << status << ": " << message;
}

class PackFormat : public PackTest {
 protected:
  tilecast_status verify(const std::string& bytes) const {
    // Some file systems wait for the disk when a file is written over.
    std::filesystem::remove(path_);
    write_file(path_, bytes);
    return tilecast_pack_verify(path_.c_str());
  }

  testing::AssertionResult refused(const std::string& bytes, const std::string& cause) const {
    return fails(verify(bytes), TILECAST_ERROR_FILE, cause);
  }

  json describe(const std::string& bytes) const {
    check(verify(bytes));
    char* text = nullptr;
    check(tilecast_pack_describe(path_.c_str(), &text));
    json facts = json::parse(text);
    tilecast_bytes_free(text);
    return facts;
  }
};

TEST_F(PackFormat, EveryChangedByteAndEveryCutIsFound) {
  const std::string pack = build();
  ASSERT_EQ(verify(pack), TILECAST_OK);
  for (size_t i = 0; i < pack.size(); i += i < 600 || i + 200 > pack.size() ? 1 : 37) {
    std::string changed = pack;
    changed[i] ^= static_cast<char>(1 << i % 8);
    ASSERT_TRUE(refused(changed, path_)) << "byte " << i;
    ASSERT_TRUE(refused(pack.substr(0, i), path_)) << "cut at " << i;
  }
  EXPECT_TRUE(refused(pack + '\n', "but its index says"));
}

TEST_F(PackFormat, WhatIsNoPackIsNamed) {
  EXPECT_TRUE(refused(group_manifest, "'tilecast pack build' makes one"));
  EXPECT_TRUE(refused("tilecast-pack 2\nanything", "version 2 of the pack format"));
  const std::filesystem::path pipe = root_ / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const std::filesystem::path& path : {root_, pipe}) {
    EXPECT_TRUE(fails(tilecast_pack_load_file(path.c_str()), TILECAST_ERROR_FILE, "is a file"));
  }
  EXPECT_TRUE(fails(tilecast_pack_load_file((root_ / "none").c_str()), TILECAST_ERROR_FILE,
                    "No such file"));
  EXPECT_TRUE(fails(tilecast_pack_load_memory("", 0), TILECAST_ERROR_FILE, "is not a pack"));
  EXPECT_TRUE(fails(tilecast_pack_load_memory(nullptr, 9), TILECAST_ERROR_INVALID_ARGUMENT,
                    "bytes is null"));
}

TEST_F(PackFormat, SizesOverTheLimitsAreRefusedUnread) {
  EXPECT_TRUE(refused("tilecast-pack 1 9 99999999999 0\n", "an index of over 67108864 bytes"));
  const auto with_blocks = [](int count, uint64_t size) {
    PackParts parts{std::string(version1_pack)};
    for (int i = 0; i < count; ++i) parts.index += fmt::format("zz 0 {} 0 {:06}\n", size, i);
    return parts.sealed();
  };
  EXPECT_TRUE(refused(with_blocks(1, (64 << 20) + 1), "a block of over 67108864 bytes"));
  EXPECT_TRUE(refused(with_blocks(100'000, 0), "over the limit of 100000 blocks"));
  EXPECT_TRUE(refused(with_blocks(256, 64 << 20), "17179869184 bytes"));
  EXPECT_TRUE(refused(with_blocks(2, 40 << 20), "of manifests and other text"));
}

const Scenario create_program("create_program", [] { const Program program("any text"); });

TEST_F(PackFormat, ASignatureOverItsLimitIsRefusedUnread) {
  const std::string_view text = "any text\n";
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  PackParts parts(build());
  parts.index += fmt::format("signature 0 {} 0 {:016x}{:016x}\n", 1 << 20, hash.high64, hash.low64);
  write_file(path_, parts.sealed());
  EXPECT_THAT(run(create_program), FailedWith(TILECAST_ERROR_FILE, "limit of 524288 bytes"));
}

TEST_F(PackFormat, AnIndexCannotPassAKernelOffAsAnother) {
  PackParts parts(build());
  parts.index = replaced(parts.index, "width=256", "width=512");
  EXPECT_TRUE(refused(parts.sealed(), "is not that kernel"));
}

TEST_F(PackFormat, BlocksOfLaterKindsArePassedOver) {
  PackParts parts(build());
  parts.index = replaced(parts.index, "compiler ", "comment ");
  EXPECT_EQ(describe(parts.sealed()).at("kernels").size(), 1);
}

TEST_F(PackFormat, Version1OpensAndIsRebuiltFromItsManifest) {
  const json old = describe(std::string(version1_pack));
  EXPECT_EQ(old.at("current"), false);
  EXPECT_EQ(old.at("releases"), json{"0.1.0"});
  EXPECT_EQ(old.at("targets"), json({"emulator", "sm_90a"}));
  EXPECT_THAT(old.at("tuning").get<std::string>(), HasSubstr("threads=32"));

  write_file(path_, build_pack({{TILECAST_PACK_SOURCE, path_.c_str()},
                                {TILECAST_PACK_TARGET, "emulator"}}));
  environment_["TILECAST_JIT"] = "0";
  environment_["TILECAST_LOG"] = "info";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, SucceededWith(0, 0));
  EXPECT_THAT(outcome.errors, testing::ContainsRegex("loaded from a pack.* threads=32 "));
}

TEST_F(PackFormat, ARebuiltPackIsWhatItsManifestGives) {
  const std::string pack = build();
  write_file(path_, of_another_generator(pack));
  EXPECT_TRUE(build_pack({{TILECAST_PACK_SOURCE, path_.c_str()}}) == pack);
}

TEST_F(PackFormat, MergingRefusesTwoGenerators) {
  const std::filesystem::path old = root_ / "old.pack";
  write_file(path_, build());
  write_file(old, std::string(version1_pack));
  const std::array paths{path_.c_str(), old.c_str()};
  char* bytes = nullptr;
  size_t size = 0;
  EXPECT_TRUE(fails(tilecast_pack_merge(paths.data(), 2, &bytes, &size),
                    TILECAST_ERROR_INVALID_ARGUMENT, "different generators"));
  check(tilecast_pack_merge(&paths[1], 1, &bytes, &size));
  EXPECT_EQ(describe({bytes, size}), describe(std::string(version1_pack)));
  tilecast_bytes_free(bytes);
}

TEST_F(PackFormat, ProgressCountsKernelsAndCanCancel) {
  write_file(path_, "quantize recipe=group width=256,384 rows=4");
  const std::array<tilecast_pack_input, 2> inputs{
      {{TILECAST_PACK_SOURCE, path_.c_str()}, {TILECAST_PACK_TARGET, "emulator"}}};
  std::vector<std::pair<int64_t, int64_t>> calls;
  const auto stop_at_one = [](int64_t done, int64_t total, void* context) -> int {
    static_cast<decltype(calls)*>(context)->emplace_back(done, total);
    return done == 1;
  };
  char* bytes = nullptr;
  size_t size = 0;
  EXPECT_TRUE(fails(tilecast_pack_build(inputs.data(), 2, 2, stop_at_one, &calls, &bytes, &size),
                    TILECAST_ERROR_UNAVAILABLE, "cancelled"));
  EXPECT_THAT(calls, ElementsAre(Pair(0, 2), Pair(1, 2)));
  EXPECT_EQ(bytes, nullptr);
}

TEST_F(PackFormat, WrongInputsAreNamed) {
  const auto refuses = [](tilecast_pack_input input, int threads, const char* cause) {
    char* bytes = nullptr;
    size_t size = 0;
    return fails(tilecast_pack_build(&input, 1, threads, nullptr, nullptr, &bytes, &size),
                 TILECAST_ERROR_INVALID_ARGUMENT, cause);
  };
  EXPECT_TRUE(refuses({TILECAST_PACK_SOURCE, nullptr}, 0, "inputs[0].value is null"));
  EXPECT_TRUE(refuses({tilecast_pack_input_kind{77}, ""}, 0, "inputs[0].kind is 77"));
  EXPECT_TRUE(refuses({TILECAST_PACK_TARGET, "sm_90a"}, 0, "no manifest"));
  EXPECT_TRUE(refuses({TILECAST_PACK_SOURCE, "x"}, -1, "threads is -1"));
}

}  // namespace
}  // namespace tilecast::test
