// Tensors past 2^32 bytes, of which the reference sees a sample.
#include <algorithm>

#include "tests/gemm/sample.h"
#include "tests/gemm/verdict.h"

namespace tilecast::test::products {
namespace {

class GemmHuge : public testing::Test {
 protected:
  void SetUp() override {
    TILECAST_SKIP_WITHOUT_GPU();
    int64_t bytes = 0;
    check(tilecast_device_get_attribute(device(), TILECAST_DEVICE_MEMORY_BYTES, &bytes));
    if (bytes >> 30 < 15) GTEST_SKIP() << "needs 15 GiB of GPU memory";
  }
};

uint8_t* at(const Memory& memory, int64_t byte) {
  return static_cast<uint8_t*>(memory.data()) + byte;
}

void copy(void* to, const void* from, size_t bytes) {
  check(tilecast_memory_copy(device(), to, from, bytes, nullptr));
}

/// Moves the dense data of `tensor` to the end of new memory of the shape `extents`.
Memory grow_at_the_front(Tensor& tensor, const std::vector<int64_t>& extents) {
  const Buffer small = tensor.slot(TILECAST_SLOT_DATA);
  Memory memory(Buffer(nullptr, small.dtype, extents).bytes(), device());
  memory.fill(0xFF);
  copy(at(memory, memory.size() - small.bytes()), small.data, small.bytes());
  tensor.set_data(memory.data(), small.dtype, extents);
  return memory;
}

TEST_F(GemmHuge, Output) {
  constexpr int32_t rows = 263'001;
  constexpr int64_t row_bytes = 16384;
  const Product product{.n = row_bytes / 2, .k = 16, .rows = {rows}, .exact = true};
  LoadedCall call(product, Operands(product));
  Memory memory((rows + 1) * row_bytes, device());
  call.output.set_data(memory.data(), bf16, {rows, product.n});

  std::vector<int64_t> chosen{0, 131'071, 131'072, 262'143, 262'144, rows - 1};
  Random random(1);
  while (chosen.size() < 100) chosen.push_back(random.between(0, rows - 1));
  Product sample = product;
  sample.rows = {static_cast<int32_t>(chosen.size())};
  Operands operands(sample);
  operands.weights = call.operands.weights;
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    std::copy_n(&call.operands.activations.data.code(chosen[i], 0), product.k,
                &operands.activations.data.code(i, 0));
  }
  const Expected expected = multiply(sample, operands);

  for (const Variant variant : variants(0)) {
    call.use(variant);
    memory.fill(0xFF);
    check(call.run());
    std::vector<uint8_t> bytes(chosen.size() * row_bytes);
    for (size_t i = 0; i < chosen.size(); ++i) {
      copy(&bytes[i * row_bytes], at(memory, chosen[i] * row_bytes), row_bytes);
    }
    const Matrix actual = Matrix::from_bytes(bf16, std::ssize(chosen), product.n, bytes);
    EXPECT_TRUE(call.explained(within_bounds(sample, expected, {actual, {}})));
    copy(bytes.data(), at(memory, rows * row_bytes), row_bytes);
    EXPECT_EQ(std::count(bytes.begin(), bytes.begin() + row_bytes, 0xFF), row_bytes)
        << "a write past the end";
  }
}

TEST_F(GemmHuge, WeightsAndRoutedActivations) {
  constexpr int32_t batches = 4200;
  constexpr int32_t tokens = 2'200'000;
  Job job({.n = 512,
           .k = 1024,
           .batches = Batches::device,
           .rows = {20, 9},
           .tile_size = 16,
           .routed_tokens = 25,
           .exact = true});
  const Memory weights = grow_at_the_front(job.weights, {batches, 512, 1024});
  const Memory activations = grow_at_the_front(job.activations, {tokens, 1024});
  Tables tables = job.operands.tables;
  for (int32_t tile = 0; tile < tables.live_tiles; ++tile) tables.tile_batches[tile] += batches - 2;
  for (size_t row = 0; row < tables.route_map.size(); ++row) {
    if (job.expected.roles[row].kind == Role::real) tables.route_map[row] += tokens - 25;
  }
  job.write_tables(tables);
  for (const Variant variant : variants(0)) {
    job.use(variant);
    EXPECT_TRUE(job.runs_correctly());
  }
}

}  // namespace
}  // namespace tilecast::test::products
