#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <thread>

#include "tests/runtime/driver.h"
#include "tests/runtime/process.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

constexpr int64_t width = 72;
constexpr uint8_t unwritten = 0xA5;

template <class T>
std::vector<T> read(const Memory& memory) {
  std::vector<T> values(memory.size() / sizeof(T));
  memory.copy_to(values.data(), memory.size());
  return values;
}

Memory unwritten_memory(size_t bytes) {
  Memory memory(bytes, device());
  memory.fill(unwritten);
  check(tilecast_stream_synchronize(device(), nullptr));
  return memory;
}

bool is_unwritten(std::span<const uint8_t> bytes) {
  return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == unwritten; });
}

/// ReLU and a bias gradient into one scale for each column, which needs both parts of a workspace.
/// The largest value of each column is 448 and all are codes of E4M3, so nothing is rounded.
struct ScratchJob {
  explicit ScratchJob(int64_t row_count = 80, int seed = 0) : rows(row_count) {
    load(seed);
    input.set_data(x.data(), TILECAST_DTYPE_FP32, {rows, width});
    output
        .set_slot(TILECAST_SLOT_COLUMNWISE_DATA, {codes.data(), TILECAST_DTYPE_E4M3, {width, rows}})
        .set_planned_slot(TILECAST_SLOT_COLUMNWISE_SCALE_INV, scales.data());
    bias.set_data(sums.data(), TILECAST_DTYPE_FP32, {width});
    config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_RELU)
        .set_tensor(TILECAST_CONFIG_BIAS_GRADIENT, bias);
  }

  void load(int seed) {
    constexpr std::array<std::pair<float, uint8_t>, 5> choices{
        {{448, 0x7E}, {-3, 0x00}, {1, 0x38}, {2, 0x40}, {6, 0x4C}}};
    std::vector<float> values(rows * width);
    expected_codes.resize(values.size());
    expected_sums.assign(width, 0);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        const auto [value, code] = choices.at((row + 2 * column + seed) % choices.size());
        values[row * width + column] = value;
        expected_codes[column * rows + row] = code;
        expected_sums[column] += std::max(value, 0.0F);
      }
    }
    x.copy_from(values.data(), x.size());
  }

  void supply(const void* address, size_t bytes) {
    workspace.set_data(address, TILECAST_DTYPE_UINT8, {static_cast<int64_t>(bytes)});
    config.set_tensor(TILECAST_CONFIG_WORKSPACE, workspace);
  }

  [[nodiscard]] size_t needed() const { return quantize_workspace_size(input, output, config); }

  tilecast_status run(tilecast_stream stream = nullptr) const {
    return tilecast_quantize(input.handle(), output.handle(), config.handle(), stream);
  }

  [[nodiscard]] bool is_right() const {
    return read<uint8_t>(codes) == expected_codes && read<float>(sums) == expected_sums;
  }

  [[nodiscard]] bool untouched() const {
    return is_unwritten(read<uint8_t>(codes)) && is_unwritten(read<uint8_t>(sums));
  }

  int64_t rows;
  Memory x = unwritten_memory(rows * width * sizeof(float));
  Memory codes = unwritten_memory(rows * width);
  Memory scales = unwritten_memory(width * sizeof(float));
  Memory sums = unwritten_memory(width * sizeof(float));
  Tensor input = make_tensor();
  Tensor output = make_tensor(TILECAST_RECIPE_PER_ROW);
  Tensor bias = make_tensor();
  Tensor workspace = make_tensor();
  Config config;
  std::vector<uint8_t> expected_codes;
  std::vector<float> expected_sums;
};

TEST(Workspace, TheSizeNeedsNoAddressesAndIsZeroForOneKernel) {
  Tensor input;
  Tensor output(TILECAST_RECIPE_MXFP8);
  Tensor bias;
  input.set_data(nullptr, TILECAST_DTYPE_BF16, {65, 256});
  output.set_data(nullptr, TILECAST_DTYPE_E4M3, {65, 256});
  bias.set_data(nullptr, TILECAST_DTYPE_BF16, {256});
  Config config;
  config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_GELU);
  EXPECT_EQ(quantize_workspace_size(input, output, config), 0);
  config.set_tensor(TILECAST_CONFIG_BIAS_GRADIENT, bias);
  EXPECT_EQ(quantize_workspace_size(input, output, config), sizeof(float) * 3 * 256 + 128);
  EXPECT_TRUE(
      refused(tilecast_quantize_workspace_size(input.handle(), output.handle(), nullptr, nullptr),
              {"bytes"}));
}

TEST(Workspace, TheLibrarysGrowsWithTheJob) {
  for (const int64_t rows : {16, 1040, 80}) {
    const ScratchJob job(rows);
    check(job.run());
    EXPECT_TRUE(job.is_right()) << rows;
  }
}

TEST(Workspace, TheCallersIsUsedAtAnyAddressAndNotExceeded) {
  for (const size_t offset : {0, 1, 127, 132}) {
    ScratchJob job;
    const Memory memory = unwritten_memory(job.needed() + 512);
    job.supply(static_cast<char*>(memory.data()) + offset, job.needed());
    check(job.run());
    EXPECT_TRUE(job.is_right()) << offset;
    const std::vector bytes = read<uint8_t>(memory);
    EXPECT_FALSE(is_unwritten(bytes));
    EXPECT_TRUE(is_unwritten(std::span(bytes).first(offset)));
    EXPECT_TRUE(is_unwritten(std::span(bytes).subspan(offset + job.needed())));
  }
}

TEST(Workspace, OneThatIsTooSmallNullStridedOrInUseIsRefused) {
  ScratchJob job;
  const size_t needed = job.needed();
  const Memory memory = unwritten_memory(2 * needed);
  job.supply(memory.data(), needed - 1);
  EXPECT_TRUE(refused(job.run(), {"config.workspace", std::to_string(needed)}));
  job.supply(nullptr, needed);
  EXPECT_TRUE(refused(job.run(), {"config.workspace", "null"}));
  job.supply(job.x.data(), needed);
  EXPECT_TRUE(refused(job.run(), {"config.workspace", "overlaps"}));
  job.workspace.set_data(memory.data(), TILECAST_DTYPE_UINT8, {static_cast<int64_t>(needed), 1}, 2);
  EXPECT_TRUE(refused(job.run(), {"config.workspace", "dense"}));
  EXPECT_TRUE(job.untouched());
}

TEST(Workspace, ThreadsAndStreamsDoNotShareTheLibrarys) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([seed] {
      std::optional<SideStream> side;
      if (on_gpu()) side.emplace();
      auto* const stream = side ? side->get() : nullptr;
      const ScratchJob job(on_gpu() ? 4096 + 1024 * seed : 80, seed);
      for (int round = 0; round < 8; ++round) EXPECT_EQ(job.run(stream), TILECAST_OK);
      check(tilecast_stream_synchronize(device(), stream));
      EXPECT_TRUE(job.is_right()) << seed;
    });
  }
}

const Scenario first_workspace_in_capture("first_workspace_in_capture", [] {
  const SideStream stream;
  const SideStream other;
  ScratchJob job(1024);
  const ScratchJob eager(8192);
  const Graph graph(stream, [&] {
    check(job.run(stream.get()));
    std::jthread([&] { EXPECT_EQ(eager.run(other.get()), TILECAST_OK); }).join();
  });
  EXPECT_TRUE(job.untouched());
  for (const int seed : {1, 2, 3}) {
    job.load(seed);
    check(eager.run(other.get()));
    graph.replay();
    other.wait();
    EXPECT_TRUE(job.is_right()) << seed;
    EXPECT_TRUE(eager.is_right());
  }
});

using WorkspaceProcess = ProcessTest;

TEST_F(WorkspaceProcess, AGraphKeepsItsOwnWhileOtherCallsBorrowMore) {
  TILECAST_SKIP_WITHOUT_GPU();
  use_test_device();
  const Outcome outcome = run(first_workspace_in_capture);
  EXPECT_EQ(outcome.status, 0) << outcome;
}

}  // namespace
}  // namespace tilecast::test
