#include "tools/cli/rounded_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace tilecast::cli {
namespace {

constexpr const char* program_text = R"(
!row = tensor<1x{tile}xf32>
!narrow_row = tensor<1x{tile}x{type}>
!code_row = tensor<1x{tile}xf8E4M3FN>
!one = tensor<1x1xf32>
!narrow_one = tensor<1x1x{type}>
!values = !tile.view<{type}>
!codes = !tile.view<f8E4M3FN>
!scales = !tile.view<f32, per = [1, 0]>
!narrow_scales = !tile.view<{type}, per = [1, 0]>

func.func @rounded_rows(%values: !values, %codes: !codes, %scales: !scales, %kept: !narrow_scales)
    attributes {{tile.domain = #tile.domain<tile = [1, {tile}]>}} {{
  %raw = tile.load %values : !values -> !narrow_row
  %x = tile.convert %raw : !narrow_row -> !row
  %amax = tile.reduce absmax %x over [1, {tile}] : !row -> !one

  %largest = arith.constant dense<448.0> : !one
  %least = arith.constant dense<{least:.17e}> : !one
  %exact = arith.divf %amax, %largest : !one
  %positive = arith.maxnumf %exact, %least : !one
  %narrow = tile.convert %positive : !one -> !narrow_one
  %scale = tile.convert %narrow : !narrow_one -> !one
  tile.store %narrow, %kept : !narrow_one -> !narrow_scales
  tile.store %scale, %scales : !one -> !scales

  %divisor = tile.broadcast %scale : !one -> !row
  %scaled = arith.divf %x, %divisor : !row
  %rounded = tile.convert %scaled : !row -> !code_row
  tile.store %rounded, %codes : !code_row -> !codes
  return
}})";

}  // namespace

Program rounded_rows_program(const MatrixShape& shape) {
  const bool half = shape.dtype == TILECAST_DTYPE_FP16;
  const uint64_t tile = std::bit_ceil(std::max<uint64_t>(shape.width, 128));
  // The recipe's own floor would round to 0 in FP16.
  const float least = half ? 0x1p-24F : 1e-10F / 448;
  return Program(fmt::format(fmt::runtime(program_text), fmt::arg("tile", tile),
                             fmt::arg("type", half ? "f16" : "bf16"), fmt::arg("least", least)));
}

}  // namespace tilecast::cli
