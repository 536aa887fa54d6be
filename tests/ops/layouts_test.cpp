// tilecast_transpose() and tilecast_convert_scales().
#include "tests/reference/scale_layouts.h"
#include "tests/support/edits.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

struct TransposeJob {
  TransposeJob(tilecast_dtype dtype, int64_t rows, int64_t width, Placement placement = {})
      : values(draw(dtype, rows, width)),
        from(DeviceMatrix::input(values, placement)),
        to(DeviceMatrix::output(dtype, width, rows, placement)) {
    input.set_slot(TILECAST_SLOT_DATA, from.buffer());
    output.set_slot(TILECAST_SLOT_DATA, to.buffer());
  }

  static Matrix draw(tilecast_dtype dtype, int64_t rows, int64_t width) {
    Random random(rows);
    Matrix matrix = Matrix::zeros(dtype, rows, width);
    randomize(matrix, random);
    return matrix;
  }

  tilecast_status run() const {
    return tilecast_transpose(input.handle(), output.handle(), config.handle(), nullptr);
  }

  void expect_exact() const {
    SCOPED_TRACE(testing::Message()
                 << name_of(values.dtype) << " " << values.rows << "x" << values.width);
    ASSERT_EQ(run(), TILECAST_OK) << tilecast_last_error();
    const Matrix expected = values.transposed();
    EXPECT_TRUE(to.holds(expected));
    EXPECT_TRUE(to.read().codes == expected.codes) << "a NaN has changed";
    EXPECT_TRUE(from.untouched());
  }

  Matrix values;
  DeviceMatrix from;
  DeviceMatrix to;
  Tensor input = make_tensor();
  Tensor output = make_tensor();
  Config config;
};

TEST(Transpose, MovesEveryBitOfEveryDtype) {
  for (const tilecast_dtype dtype :
       {e2m1, e4m3, e5m2, TILECAST_DTYPE_E8M0, TILECAST_DTYPE_UINT8, fp16, bf16,
        TILECAST_DTYPE_INT16, fp32, TILECAST_DTYPE_INT32}) {
    for (const int64_t rows : {0, 16, 144, 400})
      TransposeJob(dtype, rows, usual_width).expect_exact();
  }
}

TEST(Transpose, RaggedShapesStridesAndOddBases) {
  for (const tilecast_dtype dtype : {e2m1, e4m3, bf16, fp32}) {
    for (const int64_t rows : {1, 67, 131}) {
      const int64_t unit = dtype == e2m1 ? 2 : 1;
      TransposeJob(dtype, unit * rows, unit * 45, {.offset = 1, .gap = 2}).expect_exact();
    }
  }
}

TEST(Transpose, LargeJobs) {
  TransposeJob(e4m3, 720, 7168).expect_exact();
  TransposeJob(bf16, 262'144, 24).expect_exact();
}

TEST(Transpose, ObeysTheNoopFlag) {
  for (const float value : {1.0F, 0.0F}) {
    TransposeJob job(e4m3, 16, usual_width);
    const DeviceMatrix flag = DeviceMatrix::input(Matrix::scalar(value));
    Tensor noop = make_tensor();
    job.config.set_tensor(TILECAST_CONFIG_NOOP, noop.set_slot(TILECAST_SLOT_DATA, flag.buffer()));
    check(job.run());
    EXPECT_TRUE(value == 1 ? job.to.untouched() : job.to.holds(job.values.transposed()));
  }
}

TEST(Transpose, RefusesAnotherShapeOrDtypeAndOverlap) {
  const auto refuses_edit = [](const BufferEdit& edit, Words words) {
    TransposeJob job(bf16, 6, 10);
    edit_slot(job.output, TILECAST_SLOT_DATA, edit);
    EXPECT_TRUE(refused(job.run(), words));
    EXPECT_TRUE(job.to.untouched());
  };
  refuses_edit([](Buffer& data) { std::swap(data.shape[0], data.shape[1]); },
               {"output", "[6, 10]"});
  refuses_edit([](Buffer& data) { data.dtype = e4m3; }, {"output", "E4M3"});

  TransposeJob in_place(bf16, 8, 8);
  in_place.output.set_slot(TILECAST_SLOT_DATA, in_place.from.buffer());
  EXPECT_TRUE(refused(in_place.run(), {"overlap"}));
  TransposeJob too_wide(fp32, 8, 8);
  too_wide.input.set_data(too_wide.from.buffer().data, TILECAST_DTYPE_INT64, {4, 4});
  too_wide.output.set_data(too_wide.to.buffer().data, TILECAST_DTYPE_INT64, {4, 4});
  EXPECT_TRUE(refused(too_wide.run(), {"INT64"}));
  EXPECT_TRUE(refused(TransposeJob(e2m1, 7, 8).run(), {"E2M1", "even"}));
}

/// Holds the scales of `input` under `scheme`, with rubbish in their padding.
struct StoredScales {
  StoredScales(const Matrix& input, const Scheme& scheme) : tensor(make_tensor(scheme)) {
    const Result result = reference::quantize_fully(input, input.dtype, scheme);
    if (scheme.rowwise) add(TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV, result.rowwise);
    if (scheme.has_columnwise())
      add(TILECAST_SLOT_COLUMNWISE_DATA, TILECAST_SLOT_COLUMNWISE_SCALE_INV, result.columnwise);
  }

  void add(tilecast_slot data_slot, tilecast_slot scale_slot, Quantized direction) {
    // The input is such that only padding is zero.
    const bool packed = direction.scale_inv.dtype == TILECAST_DTYPE_INT32;
    for (uint32_t& code : direction.scale_inv.codes) {
      for (int shift = 0; packed && shift < 32; shift += 8) {
        if ((code >> shift & 0xFF) == 0) code |= 0x55U << shift;
      }
      if (code == 0) code = 0x55;
    }
    tensor.set_slot(data_slot, memory.emplace_back(DeviceMatrix::input(direction.data)).buffer());
    tensor.set_slot(scale_slot,
                    memory.emplace_back(DeviceMatrix::input(direction.scale_inv)).buffer());
  }

  std::vector<DeviceMatrix> memory;
  Tensor tensor;
};

/// Spans 12 binades, with no small block.
Matrix input_with_nonzero_scales(int64_t rows, int64_t width) {
  Random random(rows);
  Matrix input = Matrix::zeros(fp32, rows, width);
  for (uint32_t& code : input.codes) {
    const int64_t exponent = random.one_in(16) ? random.between(-6, 5) : -6;
    code = static_cast<uint32_t>((127 + exponent) << 23 | random.between(0, (1 << 23) - 1));
  }
  return input;
}

void expect_converted(const Scheme& from, const Scheme& to) {
  for (const int64_t rows : {2, 128, 262}) {
    const Matrix input = input_with_nonzero_scales(rows, usual_width);
    const StoredScales source(input, from);
    const QuantizeOutput target({.scheme = to, .shape = {rows, usual_width}});
    SCOPED_TRACE(testing::Message()
                 << "from " << name_of(from.layout) << " to " << target.description);
    ASSERT_EQ(tilecast_convert_scales(source.tensor.handle(), target.output.handle(), nullptr),
              TILECAST_OK)
        << tilecast_last_error();
    const Result expected = reference::quantize_fully(input, fp32, to);
    EXPECT_TRUE(to.rowwise ? target.scale_inv.holds(expected.rowwise.scale_inv)
                           : target.scale_inv.untouched());
    EXPECT_TRUE(to.has_columnwise()
                    ? target.columnwise_scale_inv.holds(expected.columnwise.scale_inv)
                    : target.columnwise_scale_inv.untouched());
    EXPECT_TRUE(target.data.untouched() && target.columnwise_data.untouched());
  }
}

constexpr std::array convertible_recipes{with(blocks_1x128, &Scheme::power_of_two, true), mxfp8,
                                         nvfp4};
TILECAST_SUITE_OF(ConvertScales, convertible_recipes);

TEST_P(ConvertScales, FromAndIntoEveryLayout) {
  const std::vector all = layouts();
  for (size_t index = 0; index < all.size(); ++index) {
    expect_converted(with(GetParam(), &Scheme::layout, all[index]),
                     with(GetParam(), &Scheme::layout, all[(index + 1) % all.size()]));
  }
}

TEST_P(ConvertScales, BothDirectionsOrOnlyThoseThatTheOutputHas) {
  Scheme from = with(GetParam(), &Scheme::layout, TILECAST_SCALES_PADDED);
  from.columnwise = from.is_nvfp4() ? Columnwise::transposed : Columnwise::untransposed;
  Scheme to = with(from, &Scheme::layout, layouts()[4 % layouts().size()]);
  if (to.recipe == TILECAST_RECIPE_BLOCK_1X128) to.columnwise = Columnwise::transposed;
  expect_converted(from, to);
  expect_converted(to, with(from, &Scheme::rowwise, false));
}

TEST(ScaleConversion, OtherRecipes) {
  for (const Scheme& scheme : {with(per_group, &Scheme::group_size, 7), per_row, blocks_128x128}) {
    expect_converted(scheme, with(scheme, &Scheme::layout, TILECAST_SCALES_COLUMN_MAJOR));
  }
}

TEST(ScaleConversion, PackingGivesNanForAScaleThatIsNoPowerOfTwo) {
  Matrix input = input_with_nonzero_scales(usual_rows, usual_width);
  input.set(1, 0, 448 * 8);
  const StoredScales source(input, per_group);
  const QuantizeOutput target(
      usual_case(with(per_group, &Scheme::layout, TILECAST_SCALES_PACKED_UE8M0)));
  check(tilecast_convert_scales(source.tensor.handle(), target.output.handle(), nullptr));
  Matrix expected = reference::quantize(input, per_group).scale_inv;
  std::ranges::fill(expected.codes, reference::encode(fp32, not_a_number));
  expected.set(1, 0, 8);
  EXPECT_TRUE(
      target.scale_inv.holds(reference::store_scales(expected, TILECAST_SCALES_PACKED_UE8M0)));
}

TEST(ScaleConversion, RefusesWhatCannotBeConverted) {
  const auto refuses_pair = [](const Scheme& from, const Scheme& to, Words words) {
    const StoredScales source(input_with_nonzero_scales(8, 64), from);
    const QuantizeOutput target({.scheme = to, .shape = {8, 64}});
    EXPECT_TRUE(refused(
        tilecast_convert_scales(source.tensor.handle(), target.output.handle(), nullptr), words));
    EXPECT_TRUE(target.untouched());
  };
  refuses_pair(mxfp8, nvfp4, {"recipe"});
  refuses_pair(given_scaling, given_scaling, {"tensor"});
  refuses_pair(mxfp8, with(mxfp8, &Scheme::columnwise, Columnwise::transposed),
               {"input.columnwise"});
}

}  // namespace
}  // namespace tilecast::test
