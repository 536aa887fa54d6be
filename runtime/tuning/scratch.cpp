#include "runtime/tuning/scratch.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "codegen/spec/rounding.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

/// A copy lies as its original does between multiples of this.
constexpr std::uint64_t alignment = 256;
/// As an FP32 it is tiny and positive, so that an amax can be raised from it.
constexpr std::uint8_t spoilt_byte = 0x11;
/// Launches touch this many times the cache before they come back to a set.
constexpr std::int64_t cache_multiple = 6;
constexpr std::size_t max_rotated_bytes = std::size_t{2} << 30;

std::size_t room_for(const Extent& extent) {
  return (extent.start % alignment + extent.bytes + alignment - 1) / alignment * alignment;
}

void* pointer(std::uint64_t address) { return std::bit_cast<void*>(address); }

Agreement agreement_of(const Step& step) {
  const codegen::KernelSpec& spec = step.spec;
  if (step.is_gemm()) {
    const bool folds = spec.gemm.repacked && spec.input != codegen::Format::bf16;
    const bool cuts_sums = spec.gemm.fast_accumulation && is_fp8(spec.input);
    return folds || cuts_sums ? Agreement::coarse : Agreement::close;
  }
  const bool has_sums =
      spec.operation == codegen::Operation::program || spec.prologue.norm != codegen::Norm::none;
  return has_sums ? Agreement::close : Agreement::exact;
}

}  // namespace

DeviceMemory::~DeviceMemory() {
  try {
    device_.free(data_);
  } catch (const Error& error) {
    log(LogLevel::warn, "{}", error.what());
  }
}

CallMemory::CallMemory(std::span<const Step> steps) {
  const Agreement agreement = std::ranges::max(steps | std::views::transform(agreement_of));
  const Step& last = steps.back();
  for (Buffer buffer : last.buffers) {
    if (buffer.access == Access::scratch) continue;
    if (buffer.access == Access::write) {
      const bool is_sum = buffer.operand == Buffer::no_operand;
      outputs.push_back({buffer.address,
                         buffer.span,
                         buffer.name(),
                         buffer.dtype,
                         is_sum ? std::max(agreement, Agreement::close) : agreement,
                         {}});
    }
    // Spoiling the no-op flag lowers it.
    if (last.spec.noop && buffer.operand == operands::noop) buffer.access = Access::write;
    buffers.push_back(buffer);
  }
  extents = extents_of(buffers);
}

Scratch::Scratch(Device& device, const CallMemory& memory, std::size_t cache_bytes,
                 std::int64_t most_sets, tilecast_stream stream)
    : device_(device), memory_(memory), stream_(stream), output_bytes_(alignment) {
  for (const Extent& extent : memory.extents) {
    (extent.has(Access::write) ? output_bytes_ : input_bytes_) += room_for(extent);
  }
  const std::size_t set_bytes = input_bytes_ + output_bytes_;
  const auto touched =
      static_cast<std::int64_t>(set_bytes - std::min(memory.idle_bytes, set_bytes - 1));
  const auto cache = static_cast<std::int64_t>(cache_bytes);
  const auto affordable = static_cast<std::int64_t>(1 + max_rotated_bytes / set_bytes);
  const std::int64_t count = allocate(std::clamp<std::int64_t>(
      codegen::ceil_div(cache_multiple * cache, touched), 1, std::min(most_sets, affordable)));
  overflows_cache_ = 2 * count * touched >= cache_multiple * cache;

  auto next = std::bit_cast<std::uint64_t>(block_->data());
  for (std::int64_t index = 0; index < count; ++index) {
    std::vector<Move>& set = sets_.emplace_back();
    for (const Extent& extent : memory.extents) {
      // The first set reads the caller's own inputs, so the block starts with its outputs.
      if (index == 0 && !extent.has(Access::write)) continue;
      set.push_back({extent.start, extent.bytes, next + extent.start % alignment - extent.start});
      next += room_for(extent);
      fill(extent, set);
    }
  }
}

void Scratch::fill(const Extent& extent, std::span<const Move> set) const {
  void* const moved = pointer(Relocation{set}(extent.start));
  if (extent.has(Access::read)) {
    device_.copy(moved, pointer(extent.start), extent.bytes, stream_);
  } else {
    device_.fill(moved, spoilt_byte, extent.bytes, 1, extent.bytes, stream_);
  }
}

std::int64_t Scratch::allocate(std::int64_t sets) {
  for (;; sets /= 2) {
    try {
      block_.emplace(device_, sets * output_bytes_ + (sets - 1) * input_bytes_);
      return sets;
    } catch (const Error& error) {
      if (error.status != TILECAST_ERROR_OUT_OF_MEMORY) throw;
      if (sets == 1) fail(error.status, "tuning needs a copy of the outputs: {}", error.what());
    }
  }
}

void Scratch::spoil_outputs() const {
  for (const Extent& extent : memory_.extents) {
    if (extent.has(Access::write)) fill(extent, sets_.front());
  }
}

HostOutputs Scratch::read_outputs(char* host) const {
  device_.copy(host, block_->data(), output_bytes_, stream_);
  HostOutputs outputs;
  for (const Output& output : memory_.outputs) {
    const std::span bytes(host + (Relocation{sets_.front()}(output.address) -
                                  std::bit_cast<std::uint64_t>(block_->data())),
                          output.bytes);
    if (output.clear_padding) output.clear_padding(bytes);
    outputs.emplace_back(bytes);
  }
  return outputs;
}

}  // namespace tilecast::runtime
