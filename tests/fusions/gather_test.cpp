// Quantizing the rows that a table names.
#include "tests/support/cases.h"
#include "tests/support/refusal.h"

namespace tilecast::test::gathering {
namespace {

constexpr int64_t source_rows = 37;

/// The case's shape is that of the gathered rows, of which some lie outside the input.
struct GatherJob : QuantizeOutput {
  explicit GatherJob(const Case& c)
      : QuantizeOutput(c),
        source(Case{.shape = {source_rows, c.width()}}.make_input()),
        entries(draw(c.rows())),
        source_memory(DeviceMatrix::input(source, {.gap = 8})),
        table_memory(DeviceMatrix::input(entries)) {
    input.set_slot(TILECAST_SLOT_DATA, source_memory.buffer());
    config.set_tensor(TILECAST_CONFIG_GATHER_ROWS,
                      table.set_slot(TILECAST_SLOT_DATA, table_memory.buffer()));
  }

  static Matrix draw(int64_t rows) {
    Random random(rows);
    Matrix drawn = Matrix::zeros(TILECAST_DTYPE_INT32, 1, rows);
    for (uint32_t& code : drawn.codes) code = random.between(-5, source_rows + 5);
    return drawn;
  }

  Matrix gathered() const {
    Matrix rows = Matrix::zeros(source.dtype, entries.width, source.width);
    for (int64_t row = 0; row < rows.rows; ++row) {
      if (entries.codes[row] >= source_rows) continue;
      std::copy_n(&source.codes[entries.codes[row] * source.width], source.width,
                  &rows.code(row, 0));
    }
    return rows;
  }

  tilecast_status run() const {
    return tilecast_quantize(input.handle(), output.handle(), config.handle(), nullptr);
  }

  Matrix source;
  Matrix entries;
  DeviceMatrix source_memory;
  DeviceMatrix table_memory;
  Tensor input = make_tensor();
  Tensor table = make_tensor();
};

TEST(GatherRows, EqualsQuantizingTheGatheredMatrix) {
  for (const Scheme& scheme : {
           Scheme{.recipe = TILECAST_RECIPE_BLOCK_1X128,
                  .rowwise = false,
                  .columnwise = reference::Columnwise::transposed},
           Scheme{.recipe = TILECAST_RECIPE_PER_ROW,
                  .columnwise = reference::Columnwise::transposed},
           Scheme{.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1},
           Scheme{.current_scaling = true},
           Scheme{.dtype = bf16, .rowwise = false, .columnwise = reference::Columnwise::transposed},
       }) {
    for (const int64_t rows : {16, 272}) {
      const GatherJob job({.scheme = scheme, .shape = {rows, 160}});
      check(job.run());
      EXPECT_TRUE(job.holds(job.expected_for(job.gathered()))) << job.description;
    }
  }
}

TEST(GatherRows, CoversEveryBandOfColumns) {
  for (const Scheme& scheme :
       {Scheme{.dtype = bf16}, Scheme{.recipe = TILECAST_RECIPE_BLOCK_1X128,
                                      .columnwise = reference::Columnwise::transposed}}) {
    const GatherJob job({.scheme = scheme, .shape = {131, 720}});
    check(job.run());
    EXPECT_TRUE(job.holds(job.expected_for(job.gathered()))) << job.description;
  }
}

TEST(GatherRows, RefusesOtherFusionsAndWorkInPlace) {
  GatherJob fused({.shape = {16, 160}});
  fused.config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_RELU);
  EXPECT_TRUE(refused(fused.run(), {"gather_rows", "activation"}, TILECAST_ERROR_UNSUPPORTED));
  EXPECT_TRUE(fused.untouched());

  GatherJob in_place({.scheme = {.dtype = bf16}, .shape = {source_rows, 160}});
  in_place.output.set_slot(TILECAST_SLOT_DATA, in_place.source_memory.buffer());
  EXPECT_TRUE(refused(in_place.run(), {"overlap"}));
}

}  // namespace
}  // namespace tilecast::test::gathering
