// FP8 conversions by themselves. The emulator runs the arithmetic that Ampere has for them.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>

#include "tests/programs/helpers.h"

namespace tilecast::test {
namespace {

constexpr std::array eight_bit_floats{TILECAST_DTYPE_E4M3, TILECAST_DTYPE_E5M2};

Matrix converted_on_device(const Matrix& input, tilecast_dtype to) {
  const std::string_view source = dtype_info(input.dtype).ir_name;
  const std::string_view target = dtype_info(to).ir_name;
  const Program program(program_text(
      fmt::format("%in: !tile.view<{}>, %out: !tile.view<{}>", source, target), 1, 1024,
      fmt::format("%x = tile.load %in : !tile.view<{0}> -> tensor<1x1024x{0}>\n"
                  "%y = tile.convert %x : tensor<1x1024x{0}> -> tensor<1x1024x{1}>\n"
                  "tile.store %y, %out : tensor<1x1024x{1}> -> !tile.view<{1}>",
                  source, target)));
  const DeviceMatrix in = DeviceMatrix::input(input);
  const DeviceMatrix out = DeviceMatrix::output(to, input.rows, input.width);
  check(try_launch(program, input.rows, input.width, {in.buffer(), out.buffer()}));
  return out.read();
}

// Every tie of FP8 is a BF16 value, so these have each with its two neighbours in FP32.
TEST(Fp8Conversions, RoundAsTheReferenceAtAndBesideEveryBf16Value) {
  constexpr std::array<uint32_t, 3> low_halves{0, 1, 0xFFFF};
  Matrix values = Matrix::zeros(TILECAST_DTYPE_FP32, 64 * std::ssize(low_halves), 1024);
  for (uint32_t i = 0; i < values.codes.size(); ++i) {
    values.codes[i] = i / low_halves.size() << 16 | low_halves.at(i % low_halves.size());
  }
  for (const tilecast_dtype dtype : eight_bit_floats) {
    const Matrix codes = converted_on_device(values, dtype);
    for (size_t i = 0; i < values.codes.size(); ++i) {
      ASSERT_EQ(codes.codes[i], reference::encode(dtype, std::bit_cast<float>(values.codes[i])))
          << dtype_info(dtype).name << " of " << std::hex << values.codes[i];
    }
  }
}

TEST(Fp8Conversions, WidenEveryCodeInEveryByteOfAWord) {
  for (const tilecast_dtype dtype : eight_bit_floats) {
    Matrix codes = Matrix::zeros(dtype, 1, 1024);
    for (uint32_t i = 0; i < 1024; ++i) codes.codes[i] = (i + i / 256) % 256;
    const Matrix values = converted_on_device(codes, TILECAST_DTYPE_FP32);
    for (uint32_t i = 0; i < 1024; ++i) {
      const float expected = reference::decode(dtype, codes.codes[i]);
      ASSERT_EQ(values.codes[i],
                std::isnan(expected) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(expected))
          << dtype_info(dtype).name << " code " << codes.codes[i];
    }
  }
}

}  // namespace
}  // namespace tilecast::test
