// A GEMM of small whole numbers, and the texts of epilogues and decoders for it.
#pragma once

#include <deque>

#include "tests/programs/free_programs.h"

namespace tilecast::test::slots {

inline constexpr tilecast_dtype fp32 = TILECAST_DTYPE_FP32;
inline constexpr tilecast_dtype bf16 = TILECAST_DTYPE_BF16;

inline Matrix drawn(tilecast_dtype dtype, int64_t rows, int64_t width, int64_t most) {
  Random random(rows * 1000 + width);
  return matrix_of(rows, width, [&](auto, auto) { return random.between(-most, most); }, dtype);
}

/// `body` makes %y of %x. `operands` come between the accumulator and the result.
inline std::string epilogue_text(std::string_view operands, std::string_view body,
                                 int64_t block = 1, const std::string& aliases = "") {
  return aliases +
         free_text(
             fmt::format("%acc: !data {{tile.accumulator}}, {}, %result: !data {{tile.result}}",
                         operands),
             fmt::format("%x = tile.load %acc : !data -> !x\n{}\n"
                         "tile.store %y, %result : !x -> !data",
                         body),
             1, block);
}

struct Storage {
  const char* codes;
  tilecast_dtype code_dtype;
  const char* scales;
  tilecast_dtype scale_dtype;
  int64_t block;
};

/// `body` makes %y of the code %c and the scale %s.
inline std::string decoder_text(const Storage& storage, std::string_view body) {
  const bool widens = std::string_view(storage.scales) != "f32";
  return fmt::format(
             "!codes = !tile.view<{0}>\n!scales = !tile.view<{1}, per = [1, {2}]>\n"
             "!c = tensor<2x{3}x{0}>\n!s = tensor<2x2x{1}>\n",
             storage.codes, storage.scales, storage.block, 2 * storage.block) +
         free_text("%codes: !codes, %scales: !scales, %result: !data {tile.result}",
                   fmt::format(R"(
%code = tile.load %codes : !codes -> !c
%c = tile.convert %code : !c -> !x
%scale = tile.load %scales : !scales -> !s
{}
%s = tile.broadcast {} : !b -> !x
{}
tile.store %y, %result : !x -> !data)",
                               widens ? "%wide = tile.convert %scale : !s -> !b" : "",
                               widens ? "%wide" : "%scale", body),
                   1, storage.block);
}

inline constexpr std::array<float, 16> levels{-19, -11, -7, -5, -3,   -2, -1, 0,
                                              0.5, 1,   2,  4,  6.25, 9,  13, 17};
inline float level(float code) { return levels.at(static_cast<size_t>(code)); }
inline constexpr std::string_view by_table = R"(
%i = arith.fptosi %c : !x to !xi32
%l = tile.lookup %i in [-19.0, -11.0, -7.0, -5.0, -3.0, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 4.0, 6.25,
                        9.0, 13.0, 17.0] : !xi32 -> !x
%y = arith.mulf %s, %l : !x)";
inline constexpr Storage nf4_storage{"ui4", TILECAST_DTYPE_UINT4, "f32", fp32, 64};
inline std::string nf4_like() { return decoder_text(nf4_storage, by_table); }

struct Gemm {
  Gemm(int64_t m, int64_t n, int64_t k, tilecast_dtype out = fp32, int64_t output_width = 0)
      : rows(m),
        width(output_width != 0 ? output_width : n),
        dtype(out),
        x(drawn(bf16, m, k, 3)),
        w(drawn(bf16, n, k, 2)),
        bias(Matrix::zeros(fp32, 1, n)) {
    activations.set_slot(TILECAST_SLOT_DATA, input(x));
    weights.set_slot(TILECAST_SLOT_DATA, input(w));
    output.set_slot(TILECAST_SLOT_DATA,
                    memory.emplace_back(DeviceMatrix::output(dtype, m, width)).buffer());
  }

  [[nodiscard]] const DeviceMatrix& result() const { return memory[2]; }
  Buffer input(const Matrix& values) {
    return memory.emplace_back(DeviceMatrix::input(values)).buffer();
  }
  const Tensor& tensor(const Buffer& buffer) {
    return tensors.emplace_back(make_tensor()).set_slot(TILECAST_SLOT_DATA, buffer);
  }

  void add_bias() {
    bias = drawn(fp32, 1, w.rows, 20);
    config.set_tensor(TILECAST_CONFIG_BIAS, tensor(input(bias)));
  }

  /// Replaces the weights by any codes, and by scales that are powers of two.
  void encode(const Storage& storage, const auto& decode) {
    const std::string_view element = storage.codes;
    const bool nibbles = element.ends_with('4');
    const int64_t count = nibbles ? 16 : 256;
    Random random(w.width);
    Matrix codes =
        Matrix::zeros(nibbles ? TILECAST_DTYPE_E2M1 : TILECAST_DTYPE_E4M3, w.rows, w.width);
    const Matrix scales = matrix_of(
        w.rows, reference::divide_up(w.width, storage.block),
        [&](auto, auto) { return random.pick({0.5, 1.0, 2.0, -4.0}); }, storage.scale_dtype);
    for (int64_t i = 0; i < w.rows; ++i) {
      for (int64_t j = 0; j < w.width; ++j) {
        const int64_t code = random.between(0, count - 1) - (element[0] == 'i' ? count / 2 : 0);
        codes.code(i, j) = code & (count - 1);
        w.set(i, j, decode(static_cast<float>(code), scales.value(i, j / storage.block)));
      }
    }
    Buffer data = input(codes);
    data.dtype = storage.code_dtype;
    weights.set_slot(TILECAST_SLOT_DATA, data).set_slot(TILECAST_SLOT_SCALE_INV, input(scales));
  }
  void encode_like_nf4() {
    encode(nf4_storage, [](float code, float scale) { return level(code) * scale; });
    check(set_decoder(nf4_like()));
  }

  // The programs' handles end with these calls, so the config must keep them.
  [[nodiscard]] tilecast_status set_epilogue(const std::string& text,
                                             const std::vector<Buffer>& buffers,
                                             const std::vector<double>& scalars = {}) {
    TensorList handles;
    for (const Buffer& buffer : buffers) handles.push_back(tensor(buffer).handle());
    return tilecast_config_set_epilogue(config.handle(), Program(text).handle(), handles.data(),
                                        handles.size(), scalars.data(), scalars.size());
  }
  [[nodiscard]] tilecast_status set_decoder(const std::string& text) const {
    return tilecast_config_set_decoder(config.handle(), Program(text).handle());
  }

  /// The accumulator for a row of the activations and one of the weights.
  [[nodiscard]] float sum(int64_t row, int64_t channel) const {
    float total = bias.value(0, channel);
    for (int64_t i = 0; i < x.width; ++i) total += x.value(row, i) * w.value(channel, i);
    return total;
  }

  [[nodiscard]] tilecast_status run() const {
    if (batch_rows != nullptr) {
      return tilecast_batched_gemm(activations.handle(), weights.handle(), output.handle(),
                                   batch_rows, config.handle(), nullptr);
    }
    return tilecast_gemm(activations.handle(), weights.handle(), output.handle(), config.handle(),
                         nullptr);
  }

  /// Runs, and compares the output with `value` of each row and column. Zeros' signs do not count.
  void expect(const auto& value) const {
    ASSERT_EQ(run(), TILECAST_OK) << tilecast_last_error();
    const Matrix found = result().read();
    const Matrix expected = matrix_of(rows, width, value, dtype);
    for (int64_t i = 0; i < rows * width; ++i) {
      ASSERT_EQ(found.value(0, i), expected.value(0, i)) << i / width << ", " << i % width;
    }
    EXPECT_TRUE(result().holds(found));
  }

  int64_t rows;
  int64_t width;
  tilecast_dtype dtype;
  Matrix x;
  Matrix w;
  Matrix bias;
  std::deque<DeviceMatrix> memory;
  std::deque<Tensor> tensors;
  Tensor activations = make_tensor();
  Tensor weights = make_tensor();
  Tensor output = make_tensor();
  Config config;
  const int32_t* batch_rows = nullptr;
};

}  // namespace tilecast::test::slots
