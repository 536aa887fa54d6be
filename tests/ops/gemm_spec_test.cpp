// A matrix product's spec as text. None of this needs a GPU.
#include <gmock/gmock.h>

#include <array>
#include <string>

#include "tests/support/refusal.h"
#include "tilecast/tilecast.hpp"

namespace tilecast::test {
namespace {

using testing::HasSubstr;

std::string canonical_gemm(const std::string& fields) {
  return emit("gemm " + fields, TILECAST_STAGE_SPEC);
}

TEST(GemmSpec, TheCanonicalLineKeepsEveryFieldInOrder) {
  constexpr std::array lines{
      "in=e4m3 by=e5m2 block-scaled=yes batches=device routed=yes token-scales=bf16 "
      "channel-scales=yes bias=fp16 scalars=yes swiglu=yes interleaved=yes out=e4m3 recipe=group "
      "group=128 scales=column-major pow2=yes width-unit=128 align=16 loop=hopper m-side=tokens "
      "tokens=128 channels=256 slices=1 stages=3 cluster=2 target=sm_90a",
      "in=fp16 by=fp16 batches=host out=e5m2 scale=given scale-inv=yes width-unit=8 align=1 "
      "loop=portable m-side=channels tokens=8 channels=64 slices=1 stages=2 cluster=1 "
      "target=sm_89"};
  for (const std::string line : lines) EXPECT_EQ(canonical_gemm(line), "gemm " + line);
}

TEST(GemmSpec, DefaultsFollowTheActivationsTheRecipeAndTheTarget) {
  EXPECT_THAT(canonical_gemm("in=e5m2"), HasSubstr("in=e5m2 by=e5m2 out=bf16"));
  EXPECT_THAT(canonical_gemm("recipe=1x128"), HasSubstr("out=e4m3"));
  EXPECT_THAT(canonical_gemm("target=sm_90a"), HasSubstr("loop=hopper"));
  EXPECT_THAT(canonical_gemm("target=sm_120"), HasSubstr("loop=portable"));
  EXPECT_THAT(canonical_gemm("loop=portable m-side=channels"),
              HasSubstr("loop=portable m-side=channels"));
}

TEST(GemmSpec, WhatAKernelDoesNotDependOnIsDropped) {
  EXPECT_EQ(canonical_gemm("interleaved=yes scale=given scale-inv=yes pow2=yes"),
            canonical_gemm(""));
  EXPECT_EQ(canonical_gemm("width-unit=128"), canonical_gemm("width-unit=256"));
  EXPECT_EQ(canonical_gemm("recipe=group scales=padded"), canonical_gemm("recipe=group"));
}

// A call's spec is its cache key, and must give the same kernel when it is typed in.
TEST(GemmSpec, ResolvingItAgainChangesNothing) {
  for (const char* product : {"", "in=e4m3 block-scaled=yes swiglu=yes", "recipe=group"}) {
    for (const char* unit : {" width-unit=8", " width-unit=32", " width-unit=256"}) {
      for (const char* rest : {"", " align=4", " m-side=channels", " target=sm_89"}) {
        const std::string line = canonical_gemm(std::string(product) + unit + rest);
        EXPECT_EQ(emit(line, TILECAST_STAGE_SPEC), line);
      }
    }
  }
}

TEST(GemmSpec, AWrongLineIsToldItsFault) {
  const std::string hopper = "loop=hopper m-side=tokens ";
  const std::string tile = hopper + "tokens=64 channels=64 ";
  const std::initializer_list<std::pair<std::string, const char*>> fields_and_words{
      {"width=64", "'width'"},
      {"in=fp32", "both bf16"},
      {"in=e4m3 by=fp16", "both bf16"},
      {"block-scaled=yes", "FP8 operands"},
      {"routed=yes", "batches=host or device"},
      {"out=e8m0", "out must be"},
      {"recipe=group out=bf16", "out must be"},
      {"recipe=group group=64", "group=128"},
      {"recipe=group scales=packed-ue8m0", "row-major"},
      {"out=e4m3 scale=current", "current scaling"},
      {"width-unit=24", "width-unit"},
      {"loop=hopper target=sm_120", "compute capability 9.0"},
      {"stages=4", "needs its tokens"},
      {"tokens=65536", "65536"},
      {"tokens=64 channels=64 stages=4", "needs its loop"},
      {hopper + "tokens=24 channels=64 stages=4", "tokens must be"},
      {hopper + "tokens=64 channels=0 stages=4", "channels must be"},
      {hopper + "tokens=256 channels=256 stages=2", "registers"},
      {hopper + "tokens=256 channels=64 stages=2 batches=host routed=yes", "at most 128 tokens"},
      {tile + "stages=1", "stages must be"},
      {tile + "stages=31", "shared memory"},
      {tile + "stages=4 slices=0", "slices must be"},
      {tile + "stages=4 cluster=4", "1 or 2 blocks"},
      {tile + "stages=4 recipe=group", "whole blocks"},
      {"loop=portable m-side=tokens tokens=64 channels=64 stages=2 cluster=2", "no clusters"},
      {"loop=hopper m-side=channels tokens=8 channels=64 stages=2 swiglu=yes", "64 columns"},
  };
  for (const auto& [fields, word] : fields_and_words) {
    const std::string line = "gemm " + fields;
    char* bytes = nullptr;
    EXPECT_TRUE(refused(tilecast_emit(line.c_str(), TILECAST_STAGE_SPEC, &bytes, nullptr), {word}))
        << line;
    tilecast_bytes_free(bytes);
  }
}

}  // namespace
}  // namespace tilecast::test
