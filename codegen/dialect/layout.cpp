#include "codegen/dialect/layout.h"

#include <algorithm>

namespace tilecast::tile {
namespace {

Digits all_digits(const Layout& layout) {
  Digits digits = layout.thread_digits();
  digits.insert(digits.end(), layout.reg.begin(), layout.reg.end());
  return digits;
}

}  // namespace

std::int64_t count(const Digits& digits) {
  std::int64_t product = 1;
  for (const Digit& digit : digits) product *= digit.radix;
  return product;
}

void append_digits(Digits& digits, int axis, std::int64_t& stride, std::int64_t extent) {
  while (extent > 1) {
    const std::int64_t radix = extent % 2 == 0 ? 2 : extent;
    digits.push_back({axis, stride, radix});
    stride *= radix;
    extent /= radix;
  }
}

Digits Layout::thread_digits() const {
  Digits digits = lane;
  digits.insert(digits.end(), warp.begin(), warp.end());
  return digits;
}

Extents Layout::cover() const {
  Extents extents{1, 1};
  for (const Digit& digit : all_digits(*this)) {
    extents[digit.axis] += digit.stride * (digit.radix - 1);
  }
  return extents;
}

std::vector<Extents> Layout::registers() const {
  std::vector<Extents> offsets(count(reg));
  for (std::int64_t number = 0; Extents& offset : offsets) {
    std::int64_t rest = number++;
    for (const Digit& digit : reg) {
      offset[digit.axis] += rest % digit.radix * digit.stride;
      rest /= digit.radix;
    }
  }
  return offsets;
}

std::int64_t Layout::run(int axis) const {
  std::int64_t length = 1;
  while (std::ranges::find(reg, Digit{axis, length, 2}) != reg.end()) length *= 2;
  return length;
}

std::optional<Layout> Layout::coarsened(Extents tile, Extents shape) const {
  Layout result = *this;
  for (Digits* digits : {&result.reg, &result.lane, &result.warp}) {
    for (Digit& digit : *digits) {
      if (digit.stride == 0) continue;
      const std::int64_t block = tile[digit.axis] / shape[digit.axis];
      // A block as long as the tile takes in whatever the layout covers beyond it.
      const bool whole = shape[digit.axis] == 1;
      if (whole || block % (digit.stride * digit.radix) == 0) {
        digit = {.radix = digit.radix};
      } else if (digit.stride % block == 0) {
        digit.stride /= block;
      } else {
        return std::nullopt;
      }
    }
  }
  std::erase_if(result.reg, [](const Digit& digit) { return digit.stride == 0; });
  return result;
}

const char* Layout::defect() const {
  constexpr std::size_t max_digits = 20;
  constexpr std::int64_t max_radix = 255;
  constexpr std::int64_t max_registers = 256;
  Digits digits = all_digits(*this);
  if (digits.size() > max_digits) return "has more than 20 digits";
  double values = 1;
  for (const Digit& digit : digits) {
    if (digit.radix < 2 || digit.radix > max_radix) return "has a radix outside 2 to 255";
    values *= static_cast<double>(digit.radix);
  }
  if (values > max_registers * 1024 || count(reg) > max_registers) return "holds too many elements";
  if (warp_size % count(lane) != 0) return "has a lane count that does not divide 32";
  if (count(lane) != std::int64_t{1} << lane.size()) return "has a lane digit that is not a bit";
  if (!warp.empty() && count(lane) != warp_size) return "has warp digits without 32 lanes";
  if (std::ranges::any_of(reg, [](const Digit& digit) { return digit.stride == 0; })) {
    return "replicates a register";
  }
  std::ranges::sort(digits, {}, &Digit::stride);
  Extents next{1, 1};
  for (const Digit& digit : digits) {
    if (digit.stride == 0) continue;
    if (digit.stride != next[digit.axis]) return "skips or repeats elements";
    next[digit.axis] *= digit.radix;
  }
  return nullptr;
}

}  // namespace tilecast::tile
