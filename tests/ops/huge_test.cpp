// Tensors past 2^31 elements. They repeat a short pattern, so the reference has little to do.
#include <algorithm>

#include "tests/reference/scale_layouts.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

constexpr int64_t width = 7168;
/// Whole blocks, and no divisor of 2^31 elements, so that an index that wraps reads other values.
constexpr int64_t pattern_rows = 384;
/// These end the tensor, and hold its amax. Even, for transposed E2M1.
constexpr int64_t tail_rows = 134;

int64_t memory_gib() {
  int64_t bytes = 0;
  check(tilecast_device_get_attribute(device(), TILECAST_DEVICE_MEMORY_BYTES, &bytes));
  return bytes >> 30;
}

void copy(void* to, const void* from, size_t bytes) {
  check(tilecast_memory_copy(device(), to, from, bytes, nullptr));
}

Matrix download(const void* from, tilecast_dtype dtype, int64_t rows, int64_t columns) {
  std::vector<uint8_t> bytes(rows * reference::bytes_of(dtype, columns));
  copy(bytes.data(), from, bytes.size());
  return Matrix::from_bytes(dtype, rows, columns, bytes);
}

/// On the device: the pattern many times, the tail, and a guard row. A sample is the same on the
/// host with the pattern once.
class RepeatedMatrix {
 public:
  RepeatedMatrix(tilecast_dtype dtype, int64_t repeated_rows)
      : dtype_(dtype), repeated_rows_(repeated_rows), memory_(bytes_in(rows() + 1), device()) {}

  int64_t rows() const { return repeated_rows_ + tail_rows; }
  void* data() const { return memory_.data(); }
  void blank() { memory_.fill(0xFF); }

  int64_t row_in_sample(int64_t row) const {
    return row < repeated_rows_ ? row % pattern_rows : pattern_rows + row - repeated_rows_;
  }

  void fill_from(const Matrix& sample) {
    const std::vector<uint8_t> bytes = sample.bytes();
    copy(at(0), bytes.data(), bytes_in(pattern_rows));
    for (int64_t done = pattern_rows; done < repeated_rows_; done *= 2) {
      copy(at(done), at(0), bytes_in(std::min(done, repeated_rows_ - done)));
    }
    copy(at(repeated_rows_), &bytes[bytes_in(pattern_rows)], bytes_in(tail_rows));
  }

  void expect_to_repeat(const Matrix& sample) const {
    Matrix expected = Matrix::zeros(dtype_, 1, width);
    for (const int64_t row : rows_to_check()) {
      std::copy_n(&sample.codes[row_in_sample(row) * width], width, expected.codes.begin());
      ASSERT_TRUE(same_codes(download(at(row), dtype_, 1, width), expected)) << "row " << row;
    }
    EXPECT_TRUE(download(at(rows()), dtype_, 1, width).bytes() ==
                std::vector<uint8_t>(bytes_in(1), 0xFF))
        << "a write past the end";
  }

  /// The same where the memory holds the transpose, as `sample` does.
  void expect_to_repeat_transposed(const Matrix& sample) const {
    Matrix expected = Matrix::zeros(dtype_, 1, rows());
    for (const int64_t column : {int64_t{0}, width / 2 - 1, width / 2, width - 2, width - 1}) {
      for (int64_t row = 0; row < rows(); ++row)
        expected.codes[row] = sample.code(column, row_in_sample(row));
      const uint8_t* start = at(0) + column * reference::bytes_of(dtype_, rows());
      ASSERT_TRUE(same_codes(download(start, dtype_, 1, rows()), expected)) << "column " << column;
    }
  }

 private:
  size_t bytes_in(int64_t rows) const { return rows * reference::bytes_of(dtype_, width); }
  uint8_t* at(int64_t row) const { return static_cast<uint8_t*>(data()) + bytes_in(row); }

  std::vector<int64_t> rows_to_check() const {
    std::vector<int64_t> chosen{0, repeated_rows_, rows() - 1};
    for (int64_t element = 1 << 30; element / width + 1 < rows(); element *= 2) {
      chosen.insert(chosen.end(), {element / width - 1, element / width, element / width + 1});
    }
    Random random(1);
    while (chosen.size() < 200) chosen.push_back(random.between(0, rows() - 1));
    return chosen;
  }

  tilecast_dtype dtype_;
  int64_t repeated_rows_;
  Memory memory_;
};

Matrix scale_grid(const Matrix& stored, const Scheme& scheme, int64_t rows) {
  const reference::Block block = reference::block_of(scheme, rows, width);
  return reference::load_scales(stored, scheme.layout, reference::divide_up(rows, block.rows),
                                reference::divide_up(width, block.width));
}

void expect_scales_to_repeat(const Buffer& slot, const Matrix& sample_scales, const Scheme& scheme,
                             const RepeatedMatrix& data) {
  const Matrix actual =
      scale_grid(download(slot.data, slot.dtype, slot.rows(), slot.width()), scheme, data.rows());
  const Matrix sample = scale_grid(sample_scales, scheme, pattern_rows + tail_rows);
  const int64_t block_rows = reference::block_of(scheme, data.rows(), width).rows;
  Matrix expected = Matrix::zeros(fp32, actual.rows, actual.width);
  for (int64_t i = 0; i < expected.rows; ++i) {
    const int64_t source = data.row_in_sample(i * block_rows) / block_rows;
    std::copy_n(&sample.codes[source * sample.width], sample.width, &expected.code(i, 0));
  }
  EXPECT_TRUE(same_codes(actual, expected));
}

/// Gives the slot blank memory of the size that it needs.
Memory plan(Tensor& tensor, tilecast_slot slot) {
  Memory memory(tensor.plan_slot(slot).bytes(), device());
  memory.fill(0xFF);
  tensor.set_planned_slot(slot, memory.data());
  return memory;
}

class Huge : public testing::Test {
 protected:
  void SetUp() override {
    TILECAST_SKIP_WITHOUT_GPU();
    if (memory_gib() < 10) GTEST_SKIP() << "needs 10 GiB of device memory";
    // Where there is room, past the end of unsigned 32-bit indices too.
    const int64_t elements = int64_t{1} << (memory_gib() < 64 ? 31 : 32);
    repeated_rows_ = reference::round_up(elements / width + 1, pattern_rows);
  }

  int64_t rows() const { return repeated_rows_ + tail_rows; }

  /// Quantizes and dequantizes rows() x width elements, described to the library as `shape`.
  void expect_exact(const Scheme& scheme, const std::vector<int64_t>& shape) const {
    SCOPED_TRACE((Case{.scheme = scheme, .shape = shape}));
    Matrix sample = make_input(bf16, pattern_rows + tail_rows, width, scheme, Values::mixed, 1);
    sample.codes.back() = reference::encode(bf16, 2 * reference::amax(sample));
    const Quantized expected = reference::quantize(sample, scheme);

    RepeatedMatrix wide(bf16, repeated_rows_);
    RepeatedMatrix data(scheme.dtype, repeated_rows_);
    wide.fill_from(sample);
    data.blank();
    Tensor plain = make_tensor();
    plain.set_data(wide.data(), bf16, shape);
    Tensor quantized = make_tensor(scheme);
    quantized.set_data(data.data(), scheme.dtype, shape);
    const Memory scale_inv = plan(quantized, TILECAST_SLOT_SCALE_INV);
    const DeviceMatrix amax = DeviceMatrix::output(Matrix::scalar(0));
    quantized.set_slot(TILECAST_SLOT_AMAX, amax.buffer());
    const DeviceMatrix scale = DeviceMatrix::input(Matrix::scalar(scheme.scale.value_or(1)));
    if (scheme.scale) quantized.set_slot(TILECAST_SLOT_SCALE, scale.buffer());

    quantize(plain, quantized, make_config(scheme));
    EXPECT_TRUE(amax.holds(Matrix::scalar(reference::amax(sample))));
    expect_scales_to_repeat(quantized.slot(TILECAST_SLOT_SCALE_INV), expected.scale_inv, scheme,
                            data);
    data.expect_to_repeat(expected.data);

    wide.blank();
    dequantize(quantized, plain);
    wide.expect_to_repeat(reference::dequantize(expected, scheme, bf16));
  }

  /// The scales are too many to read back, and show in what each direction dequantizes to.
  void expect_both_directions_exact(Scheme scheme) const {
    SCOPED_TRACE((Case{.scheme = scheme, .shape = {rows(), width}}));
    const Matrix sample =
        make_input(bf16, pattern_rows + tail_rows, width, scheme, Values::mixed, 1);
    const Result expected = reference::quantize_fully(sample, bf16, scheme);
    const bool transposed = scheme.columnwise == Columnwise::transposed;

    RepeatedMatrix wide(bf16, repeated_rows_);
    RepeatedMatrix data(scheme.dtype, repeated_rows_);
    RepeatedMatrix columns(scheme.dtype, repeated_rows_);
    wide.fill_from(sample);
    data.blank();
    columns.blank();
    Tensor plain = make_tensor();
    plain.set_data(wide.data(), bf16, {rows(), width});
    Tensor quantized = make_tensor(scheme);
    quantized.set_data(data.data(), scheme.dtype, {rows(), width});
    quantized.set_slot(TILECAST_SLOT_COLUMNWISE_DATA,
                       {columns.data(), scheme.dtype,
                        transposed ? std::vector{width, rows()} : std::vector{rows(), width}});
    const Memory row_scales = plan(quantized, TILECAST_SLOT_SCALE_INV);
    const Memory column_scales = plan(quantized, TILECAST_SLOT_COLUMNWISE_SCALE_INV);
    const DeviceMatrix amax = DeviceMatrix::input(Matrix::scalar(scheme.global_amax.value_or(0)));
    if (scheme.global_amax) quantized.set_slot(TILECAST_SLOT_AMAX, amax.buffer());

    quantize(plain, quantized, make_config(scheme));
    data.expect_to_repeat(expected.rowwise.data);
    if (transposed) {
      columns.expect_to_repeat_transposed(expected.columnwise.data);
    } else {
      columns.expect_to_repeat(expected.columnwise.data);
    }
    for (const Quantized* direction : {&expected.rowwise, &expected.columnwise}) {
      wide.blank();
      dequantize(quantized, plain);
      wide.expect_to_repeat(reference::dequantize(*direction, scheme, bf16));
      quantized.clear_slot(TILECAST_SLOT_DATA).clear_slot(TILECAST_SLOT_SCALE_INV);
      scheme.rowwise = false;
    }
  }

 private:
  int64_t repeated_rows_ = 0;
};

// One test for all recipes, so that a parallel run does not hold one such tensor for each.
TEST_F(Huge, EveryRecipe) {
  size_t turn = 0;
  for (Scheme scheme : float_scaled_recipes) {
    if (scheme.recipe != TILECAST_RECIPE_PER_TENSOR) {
      scheme.layout = scale_layouts[turn++ % scale_layouts.size()];
    }
    expect_exact(scheme, {rows(), width});
  }
  expect_both_directions_exact(with(with(mxfp8, &Scheme::layout, TILECAST_SCALES_PADDED),
                                    &Scheme::columnwise, Columnwise::untransposed));
  expect_both_directions_exact(with(with(nvfp4, &Scheme::layout, TILECAST_SCALES_SWIZZLED_128X4),
                                    &Scheme::columnwise, Columnwise::transposed));
}

TEST_F(Huge, OneRowAndOneColumn) {
  expect_exact(given_scaling, {rows() * width});
  expect_exact(current_scaling, {rows() * width});
  expect_exact(current_scaling, {rows() * width, 1});
}

}  // namespace
}  // namespace tilecast::test
