#include "runtime/tuning/random_operands.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/skeletons/repack.h"
#include "codegen/spec/rounding.h"
#include "codegen/spec/signature.h"
#include "codegen/user/user_program.h"
#include "runtime/gemm/repack.h"
#include "runtime/tuning/encoding.h"

namespace tilecast::runtime {
namespace {

using codegen::ceil_div;
using codegen::Format;
using codegen::Operand;

/// Repeats after this many words: a prime, so that rows differ.
constexpr std::size_t period_words = 65521;
/// A random state is longer than its view says.
constexpr std::size_t least_bytes = 16;

/// From 1/8 to 2, or any of FP4.
std::uint32_t random_code(const Encoding& encoding, bool has_sign, std::uint32_t random) {
  const std::uint32_t largest = std::max((1U << (encoding.exponent_bits - 1)) - 1, 3U);
  return (has_sign && random >> 31 != 0 ? encoding.sign : 0) |
         (largest - (random >> 29) % 4) << encoding.mantissa_bits |
         random % (1U << encoding.mantissa_bits);
}

Operand operand_of(const codegen::Parameter& parameter) {
  return {static_cast<std::uint8_t>(parameter.operand)};
}

}  // namespace

void RandomOperands::bind(std::span<Step> steps) {
  for (Step& step : steps) step.is_gemm() ? bind_gemm(step) : bind_program(step);
  for (Step& step : steps) step.buffers = buffers_;
}

void RandomOperands::bind_program(Step& step) {
  const auto [views, scalars, needs] = signature_of(codegen::resolve(step.spec));
  const bool built_in = step.spec.operation != codegen::Operation::program;
  for (const codegen::Parameter& view : views) {
    const bool written = std::ranges::any_of(views, [&](const codegen::Parameter& other) {
      return other.operand == view.operand && other.written;
    });
    tile::Extents shape = stored_shape(view.view, step.domain.whole);
    shape.columns = ceil_div(shape.columns, view.view.align) * view.view.align;
    bind(step, operand_of(view), view.format, shape, written ? Access::write : Access::read);
    if (step.spec.prologue.gathered && view.operand == operands::gather_rows) {
      std::vector<std::int32_t> rows(step.domain.whole.rows);
      std::iota(rows.begin(), rows.end(), 0);
      std::ranges::shuffle(rows, generator_);
      device_.copy(std::bit_cast<void*>(step.arguments.place(operands::gather_rows).address),
                   rows.data(), rows.size() * sizeof(std::int32_t), nullptr);
    }
    if (!view.slice) continue;
    step.arguments.set_run({static_cast<std::uint8_t>(views.size() + scalars.size())}, 0,
                           step.domain.elements());
  }
  for (const codegen::Parameter& scalar : scalars) {
    const Operand operand = operand_of(scalar);
    if (built_in && operand == operands::signs && step.spec.sign_matrix) {
      bind(step, operand, Format::bf16, {16, 16});
    } else if (scalar.format == Format::fp32) {
      step.arguments.set(operand, built_in && operand == operands::fp8_min ? -1.0F : 1.0F);
    } else {
      step.arguments.set(operand, static_cast<std::uint32_t>(step.domain.whole.rows));
    }
  }
}

void RandomOperands::bind_gemm(Step& step) {
  const codegen::KernelSpec& spec = step.spec;
  const codegen::Gemm& gemm = spec.gemm;
  codegen::GemmSizes& sizes = step.sizes;
  const std::int64_t k = sizes.k_bytes * 8 / info(spec.input).bits;
  const std::int64_t rows = sizes.rows;
  const std::int64_t channels = std::int64_t{sizes.batches} * sizes.n;
  // These fail first if the sizes are too large for the device.
  using tile::Extents;
  bind(step, operands::weights, gemm.weights,
       gemm.transposed_weights ? Extents{sizes.batches * k, sizes.n} : Extents{channels, k});
  bind(step, operands::activations, spec.input,
       gemm.transposed_activations ? Extents{k, ceil_div(rows, 16) * 16} : Extents{rows, k});
  bind(step, operands::output, spec.output, {rows, sizes.width}, Access::write);
  if (gemm.batches != codegen::Batches::one) bind_tables(step);
  if (gemm.block_scaled) {
    sizes.activation_block_pitch = bind(step, operands::activation_scales, Format::fp32,
                                        {ceil_div(k, 128), ceil_div(rows, 4) * 4});
    step.arguments.set_pitch(operands::activation_scales, sizeof(float));
  }
  if (gemm.repacked) {
    bind_repacked_weights(step, k);
  } else if (gemm.channel_blocks) {
    sizes.weight_block_pitch =
        bind(step, operands::weight_scales, Format::fp32, {ceil_div(k, 128), channels});
    step.arguments.set_pitch(operands::weight_scales, sizeof(float));
  } else if (gemm.block_scaled) {
    bind(step, operands::weight_scales, Format::fp32,
         {sizes.batches * ceil_div(sizes.n, 128), ceil_div(k, 128)});
    sizes.weight_block_pitch = sizeof(float);
  } else if (gemm.expands()) {
    const std::int64_t blocks = ceil_div(k, gemm.weight_block());
    bind(step, operands::weight_scales, gemm.weight_scales(),
         {channels, gemm.odd_scales ? blocks : ceil_div(blocks, 4) * 4});
    sizes.scale_batch_rows = sizes.n;
    sizes.scale_tile_rows = 1;
  }
  for (const Operand scalar : {operands::input_factor, operands::alpha, operands::limit}) {
    step.arguments.set(scalar, 1.0F);
  }
  if (has_epilogue(spec)) bind_epilogue(step);
  for (const codegen::Parameter& view : signature_of(codegen::resolve(spec)).views) {
    // The accumulator is no operand.
    if (view.operand >= codegen::max_operands) continue;
    if (step.arguments.place(operand_of(view)).address != 0) continue;
    const bool per_channel = view.view.per == tile::Extents{0, 1};
    bind(step, operand_of(view), view.format,
         per_channel ? tile::Extents{channels, 1} : stored_shape(view.view, {rows, sizes.width}),
         view.written ? Access::write : Access::read);
  }
}

/// Random bytes would mark rows as outliers, so this repacks random weights as a caller would.
void RandomOperands::bind_repacked_weights(Step& step, std::int64_t k) {
  const codegen::Gemm& gemm = step.spec.gemm;
  const std::int64_t n = step.sizes.n;
  const std::int64_t rows = n * step.sizes.batches;
  const std::int64_t blocks = ceil_div(k, gemm.weight_block());
  const std::int64_t scale_bytes = bytes_of(dtype_of(gemm.weight_scales()), 1);
  bind(step, operands::weight_scales, Format::uint8,
       {step.sizes.batches, repacked_scale_bytes(gemm, n, k)});

  const std::int64_t row_bytes = bytes_of(dtype_of(gemm.weights), k);
  const DeviceMemory codes(device_, rows * row_bytes);
  const DeviceMemory scales(device_, rows * blocks * scale_bytes);
  const DeviceMemory zero_points(device_, rows * blocks);
  randomize(codes.data(), rows * row_bytes, gemm.weights, true);
  randomize(scales.data(), rows * blocks * scale_bytes, gemm.weight_scales(), false);
  randomize(zero_points.data(), rows * blocks, Format::uint4, false);
  const auto place_of = [](const DeviceMemory& memory, std::int64_t pitch) {
    return Place{std::bit_cast<std::uintptr_t>(memory.data()), static_cast<std::uint64_t>(pitch)};
  };
  Job job{repack_spec(step.spec), {}, {}};
  job.call.bind(operands::input, place_of(codes, row_bytes));
  job.call.bind(operands::output, step.arguments.place(operands::weights));
  job.call.bind(operands::records, step.arguments.place(operands::weight_scales));
  job.call.bind(operands::standard_scales, place_of(scales, blocks * scale_bytes));
  job.call.bind(operands::standard_zero_points, place_of(zero_points, blocks));
  describe_repack_sizes(job, {rows, n, k},
                        {.batch_rows = n, .block_pitch = static_cast<std::uint64_t>(scale_bytes)});
  Plan plan;
  const std::span steps(&add_step(plan, job), 1);
  launch(steps, find_kernels(steps, device_, nullptr), device_, {}, nullptr);
  device_.synchronize(nullptr);
}

void RandomOperands::bind_epilogue(Step& step) {
  const auto program = codegen::find_program(step.spec.program);
  const codegen::GemmSizes& sizes = step.sizes;
  const auto* operand = codegen::epilogue_operands.begin();
  for (const codegen::Parameter& view : program->views) {
    if (view.supplied != codegen::Supplied::nothing) continue;
    const std::int64_t columns = stored_shape(view.view, {1, sizes.width}).columns;
    bind(step, *operand++, view.format,
         {view.view.per.rows == 0 ? sizes.batches : sizes.rows, std::max(columns, view.view.wrap)},
         view.written ? Access::write : Access::read);
  }
  for (const codegen::Parameter& scalar : program->scalars) {
    step.arguments.set(*operand++, scalar.format == Format::fp32
                                       ? std::bit_cast<std::uint32_t>(1.0F)
                                       : sizes.rows);
  }
}

/// Shares full tiles evenly among the experts.
void RandomOperands::bind_tables(Step& step) {
  const codegen::GemmSizes& sizes = step.sizes;
  const auto table = [&](Operand operand, std::int64_t length, const auto& entry) {
    std::vector<std::int32_t> entries(length);
    for (std::int64_t i = 0; i < length; ++i) entries[i] = static_cast<std::int32_t>(entry(i));
    bind(step, operand, Format::int32, {length, 1});
    device_.copy(std::bit_cast<void*>(step.arguments.place(operand).address), entries.data(),
                 entries.size() * sizeof(std::int32_t), nullptr);
    return entries;
  };
  batch_rows_.assign(sizes.batches, 0);
  const auto batch_of = [&](std::int64_t tile) { return tile * sizes.batches / sizes.tiles; };
  for (const std::int32_t batch : table(operands::tile_batches, sizes.tiles, batch_of)) {
    batch_rows_[batch] += static_cast<std::int32_t>(sizes.tile_size);
  }
  step.batch_rows = batch_rows_;
  table(operands::tile_limits, sizes.tiles,
        [&](auto tile) { return (tile + 1) * sizes.tile_size; });
  // The second entry counts the tiles that blocks claim.
  table(operands::live_tiles, 2, [&](auto entry) { return entry == 0 ? sizes.tiles : 0; });
  table(operands::padded_rows, 1, [&](auto) { return sizes.rows; });
  table(operands::route_map, sizes.rows, [&](auto) { return generator_() % sizes.rows; });
}

std::uint64_t RandomOperands::bind(Step& step, Operand operand, Format format, tile::Extents shape,
                                   Access access) {
  const std::uint64_t pitch = bytes_of(dtype_of(format), shape.columns);
  if (step.arguments.place(operand).address >= workspace_start) return pitch;
  const std::uint64_t span = std::max<std::uint64_t>(shape.rows * pitch, least_bytes);
  auto known = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    return buffer.operand == operand && buffer.pitch == pitch && buffer.span == span;
  });
  if (known == buffers_.end()) {
    const std::size_t bytes = (span | 3) + 1;  // Whole words.
    char* const memory = memory_.emplace_back(device_, bytes).data();
    const bool is_data = step.spec.operation == codegen::Operation::program ||
                         operand == operands::input || operand == operands::weights;
    randomize(memory, bytes, format, is_data);
    known = buffers_.insert(known, {.tensor_name = "an operand",
                                    .dtype = dtype_of(format),
                                    .operand = operand.number,
                                    .address = std::bit_cast<std::uintptr_t>(memory),
                                    .row_bytes = pitch,
                                    .pitch = pitch,
                                    .span = span});
  }
  if (access == Access::write) known->access = access;
  step.arguments.set(operand, Place{known->address, pitch});
  return pitch;
}

void RandomOperands::randomize(char* memory, std::size_t bytes, Format format, bool has_signs) {
  const Encoding encoding(dtype_of(format));
  std::vector<std::uint32_t> words(std::min(bytes / 4, period_words));
  const bool integers = has_codes(codegen::Recipe::int4, format);
  for (std::uint32_t& word : words) {
    if (integers) word = generator_();
    for (int place = 0; place < 32 && !integers; place += encoding.bits) {
      word |= random_code(encoding, has_signs, generator_()) << place;
    }
  }
  device_.copy(memory, words.data(), 4 * words.size(), nullptr);
  for (std::size_t done = 4 * words.size(); done < bytes; done *= 2) {
    device_.copy(memory + done, memory, std::min(done, bytes - done), nullptr);
  }
}

}  // namespace tilecast::runtime
