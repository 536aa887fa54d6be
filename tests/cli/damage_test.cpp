// `tilecast quantize` on files that are damaged, or are something else.
#include "tests/cli/checkpoint.h"
#include "tests/cli/command.h"

namespace tilecast::test {
namespace {

using namespace std::string_literals;

class CliDamage : public CommandTest {
 protected:
  Outcome quantize(const std::string& file) const {
    write("in", file);
    return run({"quantize", "in", "out", "--format", "fp8-row"});
  }

  void expect_refused(const std::vector<std::pair<std::string, std::string>>& cases) const {
    for (const auto& [file, cause] : cases) {
      const Outcome outcome = quantize(file);
      EXPECT_TRUE(failed(outcome, 1, cause));
      EXPECT_THAT(outcome.errors, testing::MatchesRegex("tilecast: error: in: [ -~]+\n"));
      EXPECT_LT(outcome.errors.size(), 800U);
      EXPECT_THAT(files(), testing::ElementsAre("in"));
    }
  }
};

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

std::string file_of(const std::string& entries, size_t data_bytes = 0) {
  return frame('{' + entries + '}', std::string(data_bytes, 'x'));
}

TEST_F(CliDamage, OtherKindsOfFileAreNamed) {
  expect_refused({
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\n", "Git LFS pointer"},
      {"PK\3\4\0\0\b\b\0\0\0\0"s, "zip archive"},
      {"\x80\x02\x8A\nl\xFC\x9C\x46\xF9 j", "pickle"},
      {"GGUF\3\0\0\0\1\0"s, "GGUF"},
      {"<!DOCTYPE html><html>", "web page"},
      {R"({"metadata": {}, "weight_map": {}})", "index of shards"},
      {std::string(100, '\0'), "zeros"},
      {"some other kind of file", "not a safetensors file"},
  });
}

TEST_F(CliDamage, EveryTruncationIsNamed) {
  const std::string whole = file_of(entry("w", "F32", "[1,2]", "[0,8]"), 8);
  for (size_t size = 1; size < whole.size(); ++size) {
    expect_refused({{whole.substr(0, size), "truncated"}});
  }
}

TEST_F(CliDamage, ABrokenHeaderIsNamed) {
  const std::string byte = entry("w", "U8", "[1]", "[0,1]");
  expect_refused({
      {std::string(8, '\xFF') + "{}", "over the format's limit"},
      {frame(R"({"w":)"), "not valid JSON"},
      {frame("{\"\xFF\x1B\":1}"), "not valid JSON"},
      {frame("{\"" + std::string(100'000, 'a')), "not valid JSON"},
      {file_of(R"("w":)" + std::string(1'000'000, '[')), "nested more than 16 deep"},
      {file_of(byte + ',' + byte, 1), "duplicate name, 'w'"},
      {file_of(R"("__metadata__":[])"), "__metadata__ is not an object"},
      {file_of(R"("__metadata__":{"step":7})"), "'step' in __metadata__ is not a string"},
  });
}

TEST_F(CliDamage, AnOversizedHeaderIsRefusedInLittleMemory) {
  const Conditions capped{.environment = {{"TILECAST_DEVICE", "emulator"}},
                          .memory_limit = 128 << 20};
  const std::vector<std::string> command{"quantize", "in", "out", "--format", "fp8-row"};
  write("in", "\0\0\0\0\1\0\0\0{"s);
  std::filesystem::resize_file(folder / "in", uint64_t{1} << 36);
  EXPECT_TRUE(failed(run(command, capped), 1, "over the format's limit"));
  write("in", file_of(R"("w":)" + std::string(20 << 20, '[')));
  EXPECT_TRUE(failed(run(command, capped), 1, "nested more than"));
  std::string objects;
  for (int i = 0; i < 2'000'000; ++i) objects += "{},";
  write("in", file_of(R"("w":[)" + objects + "{}]"));
  EXPECT_TRUE(failed(run(command, capped), 1, "limit of 2000000 JSON values"));
}

TEST_F(CliDamage, ABrokenEntryIsNamed) {
  expect_refused({
      {file_of(R"("\u001b[2J":3)"), R"('\u001b[2J' has no dtype)"},
      {file_of(R"("w":{"dtype":"U8","shape":[]})"), "'w' has no data_offsets"},
      {file_of(entry("w", "F24", "[1]", "[0,3]"), 3), "unknown dtype 'F24'"},
      {file_of(entry("w", "U8", "[-1]", "[0,1]"), 1), "shape [-1]"},
      {file_of(entry("w", "U8", "[1.5]", "[0,1]"), 1), "shape [1.5]"},
      {file_of(entry("w", "U8", "[1]", "[0,18446744073709551615]"), 1), "0 to 2^63 - 1"},
      {file_of(entry("w", "U8", "[1]", "[1,0]"), 1), "not [begin, end]"},
      {file_of(entry("w", "U8", "[1]", "[1]"), 1), "not [begin, end]"},
      {file_of(entry("w", "F32", "[4294967296,4294967296]", "[0,0]")), "overflows"},
      {file_of(entry("w", "F4", "[3]", "[0,2]"), 2), "whole bytes"},
      {file_of(entry("w", "F32", "[2,2]", "[0,8]"), 8), "needs 16 bytes"},
  });
}

TEST_F(CliDamage, DataThatDoesNotAddUpIsNamed) {
  const std::string first = entry("a", "U8", "[4]", "[0,4]") + ',';
  expect_refused({
      {file_of(first + entry("b", "U8", "[4]", "[2,6]"), 6), "'a' and 'b' overlap"},
      {file_of(first + entry("b", "U8", "[4]", "[7,11]"), 11), "hole of 3 bytes before tensor 'b'"},
      {file_of(first + entry("b", "U8", "[4]", "[4,8]"), 10), "2 bytes at the end"},
  });
}

TEST_F(CliDamage, UnusualButSoundFilesAreAccepted) {
  const std::string byte = entry("w", "U8", "[1]", "[0,1]");
  const auto padded_to = [&](size_t length) {
    return frame('{' + byte + std::string(length - byte.size() - 4, ' ') + "}\r\n", "x");
  };
  const auto accepts = [&](const std::string& file) {
    std::filesystem::remove(folder / "out");
    return succeeded(quantize(file));
  };
  EXPECT_TRUE(accepts(file_of("")));
  EXPECT_TRUE(accepts(file_of(R"("__metadata__":null,)" + byte, 1)));
  EXPECT_TRUE(accepts(file_of(byte + ',' + entry("z", "F32", "[9,0]", "[0,0]"), 1)));
  // These lengths begin as a pickle and as JSON do.
  EXPECT_TRUE(accepts(padded_to(0x0280)));
  EXPECT_TRUE(accepts(padded_to('{')));
}

}  // namespace
}  // namespace tilecast::test
