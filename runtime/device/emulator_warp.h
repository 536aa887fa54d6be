// The state of an emulated warp: where each of its lanes has stopped, and which can go on.
#pragma once

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "runtime/device/fiber.h"

namespace tilecast::runtime {

inline constexpr unsigned warp_size = 32;
inline constexpr std::uint32_t all_lanes = ~std::uint32_t{0};
inline constexpr unsigned max_gathered_words = 8;

/// Where a thread has stopped. Only a pause ends before the whole warp has made the same stop.
struct alignas(4) Stop {
  enum class Kind : std::uint8_t {
    pause,
    gather,
    barrier,
    named_barrier,
    cluster_barrier,
    end,
  };

  Kind kind = Kind::end;
  std::uint8_t id = 0;      ///< Of a named barrier.
  std::uint16_t count = 0;  ///< A named barrier's threads, or the words that a lane gathers.

  bool operator==(Stop other) const {
    return std::bit_cast<std::uint32_t>(*this) == std::bit_cast<std::uint32_t>(other);
  }

  [[nodiscard]] std::string describe() const {
    switch (kind) {
      case Kind::pause:
        return "polls";
      case Kind::gather:
        return count == 1 ? "waits for its warp"
                          : fmt::format("waits for {} words a lane from its warp", count);
      case Kind::barrier:
        return "waits at a barrier";
      case Kind::named_barrier:
        return fmt::format("waits at barrier {} for {} threads", id, count);
      case Kind::cluster_barrier:
        return "waits for its cluster";
      case Kind::end:
        break;
    }
    return "has returned";
  }
};

struct Warp {
  /// `index` counts the warps that take turns.
  explicit Warp(std::size_t index) {
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      fibers[lane] = Fiber(index * warp_size + lane);
    }
  }

  std::uint32_t ready = 0;  ///< The lanes that run in the warp's next turn.
  /// Early lanes fill one buffer of `gathered` while late ones have yet to read the other.
  unsigned filling = 0;
  std::array<Fiber, warp_size> fibers;
  std::array<Stop, warp_size> stops;
  std::array<std::array<unsigned, std::size_t{warp_size} * max_gathered_words>, 2> gathered{};
};

}  // namespace tilecast::runtime
