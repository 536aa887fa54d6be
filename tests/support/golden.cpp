#include "tests/support/golden.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>

namespace tilecast::test {
namespace {

std::map<std::string, reference::Matrix> read_safetensors(const std::vector<uint8_t>& file) {
  const std::map<std::string, tilecast_dtype> dtypes{{"F32", TILECAST_DTYPE_FP32},
                                                     {"BF16", TILECAST_DTYPE_BF16},
                                                     {"F8_E4M3", TILECAST_DTYPE_E4M3},
                                                     {"F8_E5M2", TILECAST_DTYPE_E5M2}};
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const auto rest = std::span(file).subspan(sizeof header_bytes);
  const auto text = rest.first(header_bytes);
  const auto header = nlohmann::json::parse(text.begin(), text.end());

  std::map<std::string, reference::Matrix> tensors;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const auto shape = item.value().at("shape").get<std::vector<int64_t>>();
    const auto offsets = item.value().at("data_offsets").get<std::vector<size_t>>();
    tensors[item.key()] = reference::Matrix::from_bytes(
        dtypes.at(item.value().at("dtype").get<std::string>()), shape.size() == 2 ? shape[0] : 1,
        shape.back(), rest.subspan(header_bytes + offsets[0], offsets[1] - offsets[0]));
  }
  return tensors;
}

}  // namespace

std::vector<GoldenCase> golden_cases() {
  std::vector<GoldenCase> cases{{"delayed_e4m3", {.dtype = TILECAST_DTYPE_E4M3, .scale = 64}},
                                {"delayed_e5m2", {.dtype = TILECAST_DTYPE_E5M2, .scale = 64}}};
  const auto add_with_options = [&](const std::string& name, const reference::Scheme& scheme) {
    cases.push_back({name + "_plain", scheme});
    cases.emplace_back(GoldenCase{name + "_pow2", scheme}).scheme.power_of_two = true;
    cases.emplace_back(GoldenCase{name + "_eps", scheme}).scheme.amax_epsilon = 1e-4F;
  };
  add_with_options("current", {.current_scaling = true});
  add_with_options("block1d",
                   {.recipe = TILECAST_RECIPE_BLOCK_1X128, .layout = TILECAST_SCALES_COLUMN_MAJOR});
  add_with_options("block2d",
                   {.recipe = TILECAST_RECIPE_BLOCK_128X128, .layout = TILECAST_SCALES_PADDED});
  for (auto& [name, scheme] : cases) scheme.columnwise = reference::Columnwise::transposed;
  for (const auto& [name, signs] :
       {std::pair<const char*, uint16_t>{"rht_0001", 0x0001}, {"rht_d7e8", 0xD7E8}}) {
    cases.push_back({name,
                     {.dtype = TILECAST_DTYPE_BF16,
                      .rowwise = false,
                      .columnwise = reference::Columnwise::transposed,
                      .hadamard = true,
                      .hadamard_signs = signs}});
  }
  return cases;
}

void GoldenTest::SetUp() {
  const char* folder = std::getenv("TILECAST_TEST_GOLDEN");
  if (folder == nullptr) GTEST_SKIP() << "TILECAST_TEST_GOLDEN is not set";
  const auto path = std::filesystem::path(folder) / "te_144x272.safetensors";
  std::ifstream stream(path, std::ios::binary);
  const std::vector<uint8_t> file(std::istreambuf_iterator<char>(stream), {});
  ASSERT_GT(file.size(), sizeof(uint64_t)) << "cannot read " << path;
  golden_ = read_safetensors(file);
}

}  // namespace tilecast::test
