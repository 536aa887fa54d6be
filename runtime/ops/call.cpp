#include "runtime/ops/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "codegen/spec/schedules.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

std::string device_text(tilecast_device device) {
  return device == TILECAST_DEVICE_EMULATOR ? "the emulator" : fmt::format("GPU {}", device);
}

tilecast_device device_of(NamedSlot slot) {
  const tilecast_device declared = slot.tensor->device;
  if (declared == TILECAST_DEVICE_EMULATOR ||
      (declared == TILECAST_DEVICE_AUTO && emulator_requested())) {
    if (is_gpu_only_memory(slot->data)) {
      refuse("{} is GPU memory, but the emulator needs host memory", slot.name());
    }
    return TILECAST_DEVICE_EMULATOR;
  }
  tilecast_device gpu = slot->located.load(std::memory_order_relaxed);
  if (gpu == TILECAST_DEVICE_AUTO) {
    const std::optional<tilecast_device> found = gpu_holding(slot->data);
    if (!found) {
      refuse("{} is host memory; pass GPU memory, or set TILECAST_DEVICE=emulator", slot.name());
    }
    gpu = *found;
    slot->located.store(gpu, std::memory_order_relaxed);
  }
  if (declared != TILECAST_DEVICE_AUTO && declared != gpu) {
    refuse("{} is on GPU {}, but the tensor's device is GPU {}", slot.name(), gpu, declared);
  }
  return gpu;
}

}  // namespace

std::string NamedSlot::name() const { return fmt::format("{}.{}", tensor_name, slot_name(which)); }

std::string NamedSlot::shape_text() const {
  return fmt::format("[{}]", fmt::join((*this)->shape, ", "));
}

std::int64_t bytes_of(tilecast_dtype dtype, std::int64_t elements) {
  const int bits = dtype_bits(dtype);
  return bits < 8 ? (elements + 1) / 2 : elements * (bits / 8);
}

std::uint8_t alignment_of(NamedSlot slot) {
  constexpr std::uint64_t widest_access = 16;
  const std::uint64_t starts = std::bit_cast<std::uintptr_t>(slot->data) |
                               bytes_of(slot->dtype, slot->row_stride()) | widest_access;
  const std::uint64_t bytes = std::uint64_t{1} << std::countr_zero(starts);
  if (bytes == widest_access) return 16;
  return std::clamp<std::uint64_t>(bytes * 8 / dtype_bits(slot->dtype), 1, 16);
}

void Call::bind(codegen::Operand operand, NamedSlot slot, Access access, std::int64_t pitch) {
  if (slot->data == nullptr) {
    refuse("{} has shape {}, but its address is null", slot.name(), slot.shape_text());
  }
  const auto address = std::bit_cast<std::uintptr_t>(slot->data);
  const std::uint64_t element_bytes = bytes_of(slot->dtype, 1);
  if ((address & (element_bytes - 1)) != 0) {
    refuse("{} is at {}, but {} needs an address aligned to {} bytes", slot.name(), slot->data,
           dtype_name(slot->dtype), element_bytes);
  }
  const std::uint64_t row_bytes = bytes_of(slot->dtype, slot->width);
  const std::uint64_t own_pitch = bytes_of(slot->dtype, slot->row_stride());
  const Bound added{slot,      access,    address,
                    row_bytes, own_pitch, (slot->rows - 1) * own_pitch + row_bytes};
  for (const Bound& other : bound_) {
    if ((access == Access::write || other.access == Access::write) &&
        (added.holds(other.address) || other.holds(address))) {
      refuse("{} overlaps {}", slot.name(), other.slot.name());
    }
  }
  bound_.push_back(added);
  arguments_[codegen::value_argument(static_cast<std::size_t>(operand))] = address;
  arguments_[codegen::pitch_argument(static_cast<std::size_t>(operand))] =
      pitch != 0 ? pitch : own_pitch;
}

void Call::bind(codegen::Operand operand, float value) {
  arguments_[codegen::value_argument(static_cast<std::size_t>(operand))] =
      std::bit_cast<std::uint32_t>(value);
}

Device& Call::device() const {
  const tilecast_device id = device_of(bound_.front().slot);
  for (const Bound& other : std::span(bound_.data(), bound_.size()).subspan(1)) {
    if (const tilecast_device other_id = device_of(other.slot); other_id != id) {
      refuse("{} is on {}, but {} is on {}", other.slot.name(), device_text(other_id),
             bound_.front().slot.name(), device_text(id));
    }
  }
  return get_device(id);
}

void Call::launch(std::span<codegen::KernelSpec> specs, std::int64_t rows, tilecast_stream stream) {
  Device& chosen = device();
  for (codegen::KernelSpec& spec : specs) spec.target = chosen.info().target;
  std::array<const Kernel*, max_kernels> kernels{};
  find_kernels(chosen, specs, std::span(kernels).first(specs.size()));
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const std::int64_t domain_rows = is_scalar(specs[i]) ? 1 : rows;
    arguments_[codegen::rows_argument] = domain_rows;
    kernels[i]->launch(domain_rows, arguments_, stream);
  }
}

}  // namespace tilecast::runtime
