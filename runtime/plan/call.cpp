#include "runtime/plan/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

[[gnu::noinline]] tilecast_device locate(NamedSlot slot, tilecast_stream stream) {
  if (const std::optional<tilecast_device> gpu = gpu_holding(slot->data, stream)) return *gpu;
  if (is_host_memory(slot->data)) {
    refuse("{} is host memory; pass GPU memory, or set TILECAST_DEVICE=emulator", slot.name());
  }
  refuse(
      "{} is at {}, which is neither GPU nor host memory; it may be freed, or belong to a graph "
      "that has not run",
      slot.name(), slot->data);
}

tilecast_device device_of(NamedSlot slot, tilecast_stream stream) {
  const tilecast_device declared = slot.tensor().device;
  if (declared == TILECAST_DEVICE_EMULATOR ||
      (declared == TILECAST_DEVICE_AUTO && emulator_requested())) {
    if (is_gpu_only_memory(slot->data)) {
      refuse("{} is GPU memory, but the emulator needs host memory", slot.name());
    }
    return TILECAST_DEVICE_EMULATOR;
  }
  tilecast_device gpu = slot->located.load(std::memory_order_relaxed);
  if (gpu == TILECAST_DEVICE_AUTO) {
    gpu = locate(slot, stream);
    slot->located.store(gpu, std::memory_order_relaxed);
  }
  if (declared != TILECAST_DEVICE_AUTO && declared != gpu) {
    refuse("{} is on GPU {}, but the tensor's device is GPU {}", slot.name(), gpu, declared);
  }
  return gpu;
}

}  // namespace

std::string device_text(tilecast_device device) {
  return device == TILECAST_DEVICE_EMULATOR ? "the emulator" : fmt::format("GPU {}", device);
}

bool is_on(tilecast_device device, const void* address, tilecast_stream stream) {
  if (device == TILECAST_DEVICE_EMULATOR) return !is_gpu_only_memory(address);
  return gpu_holding(address, stream) == device;
}

std::uint32_t Scalar::bits_of(double number) const {
  if (!whole) return std::bit_cast<std::uint32_t>(static_cast<float>(number));
  if (number != std::trunc(number) || number < INT32_MIN || number > UINT32_MAX) {
    refuse("{} is {}, but an i32 must be a whole number from -2^31 to 2^32 - 1", name, number);
  }
  return static_cast<std::uint32_t>(static_cast<std::int64_t>(number));
}

std::string Buffer::name() const { return fmt::format("{}.{}", tensor_name, slot_name(slot)); }

std::string NamedSlot::name() const {
  return fmt::format("{}.{}", tensor_name, slot_name(which()));
}

std::string NamedSlot::shape_text() const {
  return fmt::format("[{}]", fmt::join((*this)->shape, ", "));
}

void NamedTensor::refuse_repacked(const char* argument) {
  refuse(
      "{} is repacked, as only a GEMM's weights may be: tilecast_repack() restores the standard "
      "order",
      argument);
}

void NamedTensor::refuse_zero_point(const Tensor& found, const char* argument) {
  refuse("{}.zero_point is set, but only the INT4 recipe has zero points, not the {} recipe",
         argument, info(recipe_of(found.recipe)).label);
}

std::uint8_t alignment_of(const Matrix& matrix) {
  const NamedSlot slot = matrix.slot;
  constexpr std::uint64_t widest_access = 16;
  const std::uint64_t starts =
      matrix.address() | bytes_of(slot->dtype, matrix.stride) | widest_access;
  const std::uint64_t bytes = std::uint64_t{1} << std::countr_zero(starts);
  if (bytes == widest_access) return 16;
  return std::clamp<std::uint64_t>(bytes * 8 / dtype_bits(slot->dtype), 1, 16);
}

Place Call::add(std::uint8_t operand, const Matrix& matrix, Access access, std::int64_t alignment) {
  const std::uintptr_t address = matrix.address();
  const std::uint64_t row_bytes = bytes_of(matrix.slot->dtype, matrix.width);
  const std::uint64_t pitch = bytes_of(matrix.slot->dtype, matrix.stride);
  if (matrix.rows != 0 && matrix.width != 0) {
    // Filled in place: a temporary would be copied while its stores are still in flight.
    Buffer& added = bound_.emplace_back();
    slots_.push_back(matrix.slot);
    added.tensor_name = matrix.slot.tensor_name;
    added.slot = matrix.slot.which();
    added.dtype = matrix.slot->dtype;
    added.operand = operand;
    added.access = access;
    added.alignment = static_cast<std::uint8_t>(alignment);
    added.address = address;
    added.row_bytes = row_bytes;
    added.pitch = pitch;
    added.span = (matrix.rows - 1) * pitch + row_bytes;
  }
  return {address, pitch};
}

void Call::bind(codegen::Operand operand, const Matrix& matrix, Access access, std::int64_t pitch) {
  bind_aligned(operand, matrix, access, bytes_of(matrix.slot->dtype, 1));
  if (pitch != 0) arguments.set_pitch(operand, pitch);
}

void Call::bind_dense(codegen::Operand operand, NamedSlot slot, Access access) {
  const std::int64_t count = slot->elements();
  bind(operand, Matrix(slot, 1, count, count), access, bytes_of(slot->dtype, 1));
}

bool Buffer::overlaps(const Buffer& other) const {
  const Buffer& low = address <= other.address ? *this : other;
  const Buffer& high = address <= other.address ? other : *this;
  const std::uint64_t distance = high.address - low.address;
  if (distance >= low.span) return false;
  const bool one_row = high.span == high.row_bytes;
  if (!one_row && high.pitch != low.pitch) return true;
  const std::uint64_t column = distance % low.pitch;
  return column < low.row_bytes || column + high.row_bytes > low.pitch;
}

bool Call::may_coincide(const Buffer& first, const Buffer& second) const {
  const bool identical = first.address == second.address && first.span == second.span;
  return identical && std::ranges::any_of(identical_, [&](const auto& pair) {
           return (pair.first == first.operand && pair.second == second.operand) ||
                  (pair.first == second.operand && pair.second == first.operand);
         });
}

void Call::check_addresses() const {
  for (auto one = bound_.begin(); one != bound_.end(); ++one) {
    const NamedSlot slot = slots_[one - bound_.begin()];
    if (slot->data == nullptr) {
      refuse("{} has shape {}, but its address is null", slot.name(), slot.shape_text());
    }
    if ((one->address & (one->alignment - 1U)) != 0) {
      refuse("{} is at {}, but {} needs an address aligned to {} bytes", slot.name(), slot->data,
             dtype_name(slot->dtype), one->alignment);
    }
    for (auto other = bound_.begin(); other != one; ++other) {
      if ((one->access != Access::read || other->access != Access::read) && one->overlaps(*other) &&
          !may_coincide(*one, *other)) {
        refuse("{} overlaps {}", slot.name(), other->name());
      }
    }
  }
}

Device& Call::device(tilecast_stream stream) const {
  check_addresses();
  NamedSlot first;
  tilecast_device id = TILECAST_DEVICE_AUTO;
  for (const NamedSlot slot : slots_) {
    if (std::bit_cast<std::uintptr_t>(slot->data) >= workspace_start) continue;
    const tilecast_device own = device_of(slot, stream);
    if (first.slot == nullptr) std::tie(first, id) = std::pair(slot, own);
    if (own == id) continue;
    refuse("{} is on {}, but {} is on {}", slot.name(), device_text(own), first.name(),
           device_text(id));
  }
  return get_device(id);
}

}  // namespace tilecast::runtime
