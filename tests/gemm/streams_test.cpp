// Products among other work on a stream, and in graphs.

#include "tests/gemm/sample.h"
#include "tests/reference/scale_layouts.h"
#include "tests/runtime/driver.h"
#include "tests/runtime/process.h"

namespace tilecast::test::products {
namespace {

/// The first product of a layer of experts, with room for `tiles` tiles.
Product first_product(const std::vector<int32_t>& rows, int32_t tile_size, int32_t tiles) {
  Product product{.inputs = deepseek,
                  .n = 512,
                  .k = 384,
                  .batches = Batches::device,
                  .rows = rows,
                  .tile_size = tile_size,
                  .spare_tiles = 0,
                  .routed_tokens = 60,
                  .scales_follow = true,
                  .epilogue = {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST},
                  .output = groups_of_128};
  product.spare_tiles = tiles - static_cast<int32_t>(product.output_rows() / tile_size);
  return product;
}

Product fc2_after(Product product) {
  product.k = product.width();
  product.n = 128;
  product.routed_tokens = std::nullopt;
  product.epilogue = {};
  product.output = {.dtype = bf16};
  return product;
}

/// Quantizes, and runs both products, each on what the one before it writes.
class Layer {
 public:
  explicit Layer(const Product& product)
      : tokens_({.scheme = groups_of_128,
                 .shape = {product.source_rows(), product.k},
                 .values = Values::ordinary},
                Operands({.k = product.k, .rows = {*product.routed_tokens}}).activations.data),
        first_(product),
        second_(fc2_after(product)) {
    for (const tilecast_slot slot : {TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV}) {
      first_.activations.set_slot(slot, tokens_.output.slot(slot));
      second_.activations.set_slot(slot, first_.output.slot(slot));
    }
    const Quantized& quantized = tokens_.expected.rowwise;
    first_.operands.activations = {quantized.data,
                                   reference::load_scales(quantized.scale_inv, groups_of_128.layout,
                                                          product.source_rows(), product.k / 128)};
    first_.update_reference();
  }

  /// Leaves NaNs for a kernel that starts too early to find.
  void blank() const {
    for (const Buffer& buffer : {tokens_.data.buffer(), tokens_.scale_inv.buffer()}) {
      check(tilecast_memory_fill(device(), buffer.data, 0xFF, buffer.bytes(), nullptr));
    }
    first_.blank_output();
    second_.blank_output();
  }

  void enqueue(tilecast_stream stream) const {
    check(tokens_.run(stream));
    check(first_.run(stream));
    check(second_.run(stream));
  }

  void reroute(const Tables& tables) {
    for (Job* job : {&first_, &second_}) {
      job->write_tables(tables);
      job->operands.tables = tables;
    }
    first_.update_reference();
  }

  testing::AssertionResult matches_reference() {
    if (auto result = first_.matches_reference(); !result) return result;
    second_.operands.activations = first_.read_output();
    second_.update_reference();
    return second_.matches_reference();
  }

 private:
  QuantizeJob tokens_;
  Job first_;
  Job second_;
};

Product in_variant(Product product, Variant variant) {
  product.variant = variant;
  return product;
}

TEST(GemmChain, EachKernelWaitsForTheOneBefore) {
  for (const Variant variant : variants(1)) {
    Layer layer(in_variant(first_product({20, 0, 9}, 16, 6), variant));
    // Only kernels that are loaded already follow each other closely.
    for (int round = 0; round < (on_gpu() ? 10 : 1); ++round) {
      layer.blank();
      layer.enqueue(nullptr);
      ASSERT_TRUE(layer.matches_reference());
    }
  }
}

TEST(GemmGraph, AReplayFollowsNewTables) {
  TILECAST_SKIP_WITHOUT_GPU();
  const SideStream stream;
  for (const Variant variant : variants(0)) {
    Layer layer(in_variant(first_product({20, 0, 9}, 16, 6), variant));
    const Graph graph(stream, [&] { layer.enqueue(stream.get()); });
    for (const auto& rows : {std::vector{20, 0, 9}, {1, 48, 17}, {0, 0, 0}, {0, 0, 3}}) {
      layer.reroute(make_tables(first_product(rows, 16, 6)));
      layer.blank();
      graph.replay();
      ASSERT_TRUE(layer.matches_reference());
    }
  }
}

const Scenario first_product_in_capture("first_product_in_capture", [] {
  const SideStream stream;
  Job job({.batches = Batches::host, .rows = {20, 0, 9}});
  const Graph graph(stream, [&] { check(job.run(stream.get())); });
  // So nothing ran on another stream.
  EXPECT_EQ(job.read_output().data.code(0, 0), 0xFFFFU);
  // The graph has its own copy of the host's counts.
  job.product.rows.assign({1, 1, 1});
  graph.replay();
  EXPECT_TRUE(job.matches_reference());
});

using GemmCapture = ProcessTest;

TEST_F(GemmCapture, TakesAFirstCallCompiledOrFromDisk) {
  TILECAST_SKIP_WITHOUT_GPU();
  use_test_device();
  EXPECT_THAT(run(first_product_in_capture), Compiled());
  EXPECT_THAT(run(first_product_in_capture), HitTheDisk());
}

}  // namespace
}  // namespace tilecast::test::products
