#include "runtime/tuning/scratch.h"

#include <algorithm>
#include <bit>
#include <string_view>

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

std::size_t room_for(const Region& region) {
  return (region.address % alignment + region.bytes + alignment - 1) / alignment * alignment;
}

void move(std::span<const ScratchSet::Move> moves, std::uint64_t& address) {
  const auto found = std::ranges::find(moves, address, &ScratchSet::Move::from);
  if (found != moves.end()) address = found->to;
}

void* pointer(std::uint64_t address) { return std::bit_cast<void*>(address); }

}  // namespace

DeviceMemory::~DeviceMemory() {
  try {
    device_.free(data_);
  } catch (const Error& error) {
    log(LogLevel::warn, "{}", error.what());
  }
}

CallMemory::CallMemory(const Call& call) {
  for (const Call::Bound& buffer : call.buffers()) {
    if (std::string_view(buffer.slot.tensor_name) == "config.workspace") continue;
    const Region region{buffer.address, buffer.span};
    if (buffer.access == Access::read) {
      inputs.push_back(region);
    } else {
      outputs.push_back({region, buffer.slot.name(), buffer.slot->dtype, true, {}});
    }
  }
  // Of inputs that start at one address, the longest is found first, and serves for all.
  std::ranges::sort(inputs, std::greater(), &Region::bytes);
}

void ScratchSet::move_input(std::uint64_t& address) const { move(inputs, address); }
void ScratchSet::move_output(std::uint64_t& address) const { move(outputs, address); }

Scratch::Scratch(Device& device, const CallMemory& memory, std::size_t cache_bytes,
                 std::int64_t most_sets, tilecast_stream stream)
    : device_(device), memory_(memory), stream_(stream), output_bytes_(alignment) {
  for (const Region& input : memory.inputs) input_bytes_ += room_for(input);
  for (const Output& output : memory.outputs) output_bytes_ += room_for(output);
  const std::size_t set_bytes = input_bytes_ + output_bytes_;
  const auto touched =
      static_cast<std::int64_t>(set_bytes - std::min(memory.idle_bytes, set_bytes - 1));
  const auto cache = static_cast<std::int64_t>(cache_bytes);
  const auto affordable = static_cast<std::int64_t>(1 + max_rotated_bytes / set_bytes);
  const std::int64_t count = allocate(std::clamp<std::int64_t>(
      codegen::ceil_div(cache_multiple * cache, touched), 1, std::min(most_sets, affordable)));
  overflows_cache_ = 2 * count * touched >= cache_multiple * cache;

  auto next = std::bit_cast<std::uint64_t>(block_->data());
  const auto place = [&](const Region& region) {
    const ScratchSet::Move moved{region.address, next + region.address % alignment};
    next += room_for(region);
    return moved;
  };
  for (std::int64_t index = 0; index < count; ++index) {
    ScratchSet& set = sets_.emplace_back();
    set.lowered_flag = next;
    device.fill(pointer(next), spoilt_byte, output_bytes_, 1, output_bytes_, stream);
    next += alignment;
    for (const Output& output : memory.outputs) set.outputs.push_back(place(output));
    // The first set reads the caller's own.
    if (index == 0) continue;
    for (const Region& input : memory.inputs) {
      const std::uint64_t copy = set.inputs.emplace_back(place(input)).to;
      device.copy(pointer(copy), pointer(input.address), input.bytes, stream);
    }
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
  device_.fill(block_->data(), spoilt_byte, output_bytes_, 1, output_bytes_, stream_);
}

HostOutputs Scratch::read_outputs(char* host) const {
  device_.copy(host, block_->data(), output_bytes_, stream_);
  HostOutputs outputs;
  for (std::size_t i = 0; i < memory_.outputs.size(); ++i) {
    const Output& output = memory_.outputs[i];
    const std::span bytes(
        host + (sets_.front().outputs[i].to - std::bit_cast<std::uint64_t>(block_->data())),
        output.bytes);
    if (output.clear_padding) output.clear_padding(bytes);
    outputs.emplace_back(bytes);
  }
  return outputs;
}

}  // namespace tilecast::runtime
