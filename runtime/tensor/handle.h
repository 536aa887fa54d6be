// The bits of a handle. It is never followed as an address, so any value is safe to look up.
#pragma once

#include <cstdint>

namespace tilecast::runtime {

/// Never 0, so that no small number or user-space address is taken for a handle.
enum class HandleKind : std::uint8_t { tensor = 0xC1, config = 0xC2, program = 0xC3, plan = 0xC4 };

struct HandleBits {
  static constexpr std::uint32_t max_generation = (1U << 24) - 1;

  std::uint64_t value = 0;

  static HandleBits of(const void* handle) { return {reinterpret_cast<std::uintptr_t>(handle)}; }
  static HandleBits make(HandleKind kind, std::uint32_t generation, std::uint32_t index) {
    return {static_cast<std::uint64_t>(kind) << 56 | std::uint64_t{generation} << 32 | index};
  }

  [[nodiscard]] HandleKind kind() const { return static_cast<HandleKind>(value >> 56); }
  /// Counts the uses of an index, from 1.
  [[nodiscard]] std::uint32_t generation() const { return value >> 32 & max_generation; }
  [[nodiscard]] std::uint32_t index() const { return static_cast<std::uint32_t>(value); }
};
static_assert(sizeof(void*) == sizeof(HandleBits));

/// Explains why the argument `name` is not a live handle of `kind`. `latest_generation` is the
/// last that was issued at its index, or 0.
[[noreturn, gnu::cold]] void refuse_handle(HandleBits handle, HandleKind kind, const char* name,
                                           std::uint32_t latest_generation);

}  // namespace tilecast::runtime
