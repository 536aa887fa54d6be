#include "tests/gemm/job.h"

#include <algorithm>
#include <utility>

#include "tests/gemm/repacked.h"
#include "tests/gemm/verdict.h"
#include "tests/reference/scale_layouts.h"
#include "tests/reference/scaling.h"

namespace tilecast::test::products {
namespace {

Matrix integers(const std::vector<int32_t>& values) {
  return {TILECAST_DTYPE_INT32, 1, std::ssize(values), {values.begin(), values.end()}};
}

std::vector<std::pair<tilecast_config_option, Matrix>> arrays_of(const Tables& tables) {
  return {{TILECAST_CONFIG_ROUTE_MAP, integers(tables.route_map)},
          {TILECAST_CONFIG_TILE_BATCHES, integers(tables.tile_batches)},
          {TILECAST_CONFIG_TILE_LIMITS, integers(tables.tile_limits)},
          {TILECAST_CONFIG_LIVE_TILES, integers({tables.live_tiles})},
          {TILECAST_CONFIG_PADDED_ROWS, integers({tables.padded_rows})}};
}

Buffer slot_of(tilecast_tensor tensor, tilecast_slot slot) {
  tilecast_buffer buffer{};
  check(tilecast_tensor_get_slot(tensor, slot, &buffer));
  return buffer;
}

/// Keeps the slot's shape.
void point(tilecast_tensor tensor, tilecast_slot slot, const DeviceMatrix& memory) {
  const Buffer buffer = memory.buffer(slot_of(tensor, slot).extents());
  check(tilecast_tensor_set_slot(tensor, slot, &buffer));
}

Matrix complement(Matrix matrix) {
  const uint32_t ones = ~0U >> (32 - 8 * reference::element_bytes(matrix.dtype));
  for (uint32_t& code : matrix.codes) code ^= ones;
  return matrix;
}

/// Of each of so many matrices, which lie one after another.
Matrix transposes(const Matrix& stack, int64_t matrices) {
  const int64_t rows = stack.rows / matrices;
  Matrix result{stack.dtype, matrices * stack.width, rows, stack.codes};
  for (int64_t i = 0; i < std::ssize(stack.codes); ++i) {
    const int64_t row = i / stack.width;
    result.codes[(row / rows * stack.width + i % stack.width) * rows + row % rows] = stack.codes[i];
  }
  return result;
}

/// How a grid of scales lies in memory. All else there is 0xFF, which is NaN.
struct ScaleStorage {
  tilecast_scale_layout layout;
  /// The rows that column-major scales have, where they follow the padded rows.
  std::optional<int64_t> followed = std::nullopt;
  /// The runs of rows that are each laid out by themselves.
  int64_t parts = 1;

  Matrix store(const Matrix& grid) const {
    const int64_t rows = grid.rows / parts;
    Matrix stored;
    for (int64_t part = 0; part < parts; ++part) {
      const auto first = grid.codes.begin() + part * rows * grid.width;
      Matrix more = store_part({grid.dtype, rows, grid.width, {first, first + rows * grid.width}});
      more.rows += stored.rows;
      more.codes.insert(more.codes.begin(), stored.codes.begin(), stored.codes.end());
      stored = std::move(more);
    }
    return stored;
  }

  Matrix store_part(const Matrix& grid) const {
    Matrix stored = reference::store_scales(complement(grid), layout);
    if (followed) {
      Matrix head = complement(grid);
      head.rows = *followed;
      stored.codes = reference::store_scales(head, layout).codes;
      stored.codes.resize(stored.rows * stored.width);
    }
    return complement(stored);
  }

  Matrix load(Matrix stored, int64_t rows, int64_t blocks) const {
    if (followed) stored.width = *followed;
    Matrix grid = reference::load_scales(stored, layout, followed.value_or(rows), blocks);
    grid.rows = rows;
    grid.codes.resize(rows * blocks, ~0U);
    return grid;
  }
};

ScaleStorage storage_of_padded_rows(const Product& p, const Tables& tables,
                                    tilecast_scale_layout layout) {
  if (!p.scales_follow || layout != TILECAST_SCALES_COLUMN_MAJOR) return {layout};
  return {layout, tables.padded_rows};
}

DeviceMatrix blank_for(const Tensor& tensor, tilecast_slot slot, Placement placement) {
  const Buffer shape = tensor.slot(slot);
  return DeviceMatrix::output(shape.dtype, shape.rows(), shape.width(), placement);
}

}  // namespace

LoadedCall::LoadedCall(const Product& description, Operands values)
    : Call(description), operands(std::move(values)) {
  const auto load_operand = [&](const Tensor& tensor, const Format& format,
                                const ScaledMatrix& operand, const ScaleStorage& storage) {
    load(tensor.handle(), TILECAST_SLOT_DATA, operand.data, format.placement);
    if (format.scaled == Scaled::no) return;
    load(tensor.handle(), TILECAST_SLOT_SCALE_INV, storage.store(operand.scales),
         format.scale_placement);
    if (format.amax != Amax::none) load(tensor.handle(), TILECAST_SLOT_AMAX, operand.amax);
    if (format.dtype == uint4) load(tensor.handle(), TILECAST_SLOT_ZERO_POINT, operand.zero_points);
  };
  const auto& [activation_format, weight_format] = product.inputs;
  load_operand(activations, activation_format, operands.activations,
               product.routed_tokens
                   ? ScaleStorage{activation_format.layout}
                   : storage_of_padded_rows(product, operands.tables, activation_format.layout));
  if (product.repacked) weights = make_weights(product);
  load_operand(weights, weight_format, operands.weights,
               {.layout = weight_format.layout,
                .parts = weight_format.pads_each_batch ? product.batch_count() : 1});
  if (product.repacked) {
    const Tensor standard = std::exchange(weights, repacked_like(weights, product.order()));
    for (DeviceMatrix& memory : fill_repacked(weights, standard))
      inputs_.push_back(std::move(memory));
  }
  if (product.transposed_activations) {
    load(activations.handle(), TILECAST_SLOT_DATA, transposes(operands.activations.data, 1));
  }
  if (product.transposed_weights) {
    load(weights.handle(), TILECAST_SLOT_DATA,
         transposes(operands.weights.data, product.batch_count()));
  }
  if (product.output.global_amax) {
    load(output.handle(), TILECAST_SLOT_AMAX, Matrix::scalar(*product.output.global_amax));
  }
  if (product.output.scale) {
    load(output.handle(), TILECAST_SLOT_SCALE, Matrix::scalar(*product.output.scale));
  }
  for (const auto& [option, array] :
       {std::pair{TILECAST_CONFIG_TOKEN_SCALES, &operands.token_scales},
        {TILECAST_CONFIG_CHANNEL_SCALES, &operands.channel_scales},
        {TILECAST_CONFIG_BIAS, &operands.bias},
        {TILECAST_CONFIG_SWIGLU_LIMIT, &operands.limit},
        {TILECAST_CONFIG_GATE_SCALE, &operands.gate_scale},
        {TILECAST_CONFIG_SWIGLU_ALPHA, &operands.alpha},
        {TILECAST_CONFIG_SWIGLU_BETA, &operands.beta},
        {TILECAST_CONFIG_RESULT_SCALE, &operands.result_scale}}) {
    if (*array) load(tensor_of(option), TILECAST_SLOT_DATA, **array);
  }
  for (const auto& [option, array] : arrays_of(operands.tables)) {
    if (tensor_of(option) != nullptr) load(tensor_of(option), TILECAST_SLOT_DATA, array);
  }
}

void LoadedCall::write_tables(const Tables& tables) const {
  for (const auto& [option, array] : arrays_of(tables)) {
    if (tensor_of(option) == nullptr) continue;
    const Buffer buffer = slot_of(tensor_of(option), TILECAST_SLOT_DATA);
    ASSERT_EQ(buffer.width(), array.width);
    check(tilecast_memory_copy(device(), buffer.data, array.codes.data(), buffer.bytes(), nullptr));
  }
}

testing::AssertionResult LoadedCall::explained(testing::AssertionResult result) const {
  if (result) return result;
  result << "\n  product: " << product << "\n  spec: ";
  try {
    return result << spec();
  } catch (const Error& error) {
    return result << error.what();
  }
}

void LoadedCall::load(tilecast_tensor tensor, tilecast_slot slot, const Matrix& values,
                      Placement placement) {
  point(tensor, slot, inputs_.emplace_back(DeviceMatrix::input(values, placement)));
}

Job::Job(const Product& description, Operands values)
    : LoadedCall(description, std::move(values)),
      expected(multiply(product, operands)),
      data_(blank_for(output, TILECAST_SLOT_DATA, product.output_placement)),
      scales_(blank_for(output, TILECAST_SLOT_SCALE_INV, product.scale_placement)) {
  point(output.handle(), TILECAST_SLOT_DATA, data_);
  point(output.handle(), TILECAST_SLOT_SCALE_INV, scales_);
}

void Job::blank_output() const {
  for (const Buffer& buffer : {data_.buffer(), scales_.buffer()}) {
    if (buffer.data == nullptr) continue;
    check(tilecast_memory_fill(device(), buffer.data, 0xFF, buffer.bytes(), nullptr));
  }
  check(tilecast_stream_synchronize(device(), nullptr));
}

ScaledMatrix Job::read_output() const {
  if (product.output.is_per_tensor()) return {data_.read(), scales_.read()};
  const ScaleStorage storage =
      storage_of_padded_rows(product, operands.tables, product.output.layout);
  const int64_t block = block_width(reference::scale_dtype(product.output));
  return {data_.read(), storage.load(scales_.read(), product.output_rows(),
                                     reference::divide_up(product.width(), block))};
}

testing::AssertionResult Job::matches_reference() const {
  const ScaledMatrix actual = read_output();
  if (auto result = within_bounds(product, expected, actual); !result) return explained(result);
  if (auto result = scales_are_in_place(actual.scales); !result) return explained(result);
  return guards_intact();
}

testing::AssertionResult Job::guards_intact() const {
  if (auto result = data_.holds(data_.read()); !result) return explained(result << " (data)");
  if (auto result = scales_.holds(scales_.read()); !result) return explained(result << " (scales)");
  return testing::AssertionSuccess();
}

testing::AssertionResult Job::runs_correctly() const {
  try {
    blank_output();
    check(run());
    return matches_reference();
  } catch (const Error& error) {
    return explained(testing::AssertionFailure() << error.what());
  }
}

testing::AssertionResult Job::scales_are_in_place(const Matrix& grid) const {
  const Scheme& scheme = product.output;
  if (scheme.is_per_tensor()) {
    const bool any_real = std::ranges::any_of(
        expected.roles, [](const Role& role) { return role.kind == Role::real; });
    if (grid.codes.empty() || !any_real) return testing::AssertionSuccess();
    return same_codes(grid, Matrix::scalar(1 / scheme.scale.value_or(1))) << " (inverse scale)";
  }
  const ScaleStorage storage = storage_of_padded_rows(product, operands.tables, scheme.layout);
  if (storage.store(grid).codes == scales_.read().codes) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the padding of the scales was written";
}

}  // namespace tilecast::test::products
