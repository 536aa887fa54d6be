#include "bindings/nvte/offsets.h"

#include "bindings/nvte/list.h"
#include "bindings/nvte/program.h"

namespace tilecast::nvte {
namespace {

/// So many pieces of 11 bits have an exact sum in FP32.
constexpr std::int64_t most_sizes = 8192;

/// The low or high 32 bits of each integer, as a column. INT32 has no high ones.
Matrix words_of(const Matrix& integers, bool high) {
  const std::int64_t stride = integers.dtype == TILECAST_DTYPE_INT64 ? 2 : 1;
  if (high && stride == 1) return {};
  const Matrix words{integers.data, TILECAST_DTYPE_INT32, {}, stride};
  return words.at(high ? 1 : 0, {integers.size.width, 1});
}

Matrix integers_of(NVTETensor handle, const char* name, std::optional<std::int64_t> count = {}) {
  const NamedSlot data = Argument(handle, name).data();
  data.check_dtype({kNVTEInt32, kNVTEInt64});
  return data.reshaped({1, count.value_or(data.size().elements())});
}

}  // namespace

void RunningSums::run(cudaStream_t stream) const {
  const std::int64_t count = sizes.size.width;
  if (count < 1 || count > most_sizes)
    refuse("there are {} sizes, but must be 1 to {}", count, most_sizes);
  const Matrix high_sizes = counts ? Matrix() : words_of(sizes, true);
  const Matrix high_offsets = words_of(offsets, true);
  Program(programs::running_sums, {{"width", widths.dtype == TILECAST_DTYPE_INT64 ? "i64" : "i32"},
                                   lines("if_widths", widths.present()),
                                   lines("if_counts", counts),
                                   lines("if_long_sizes", high_sizes.present()),
                                   lines("if_long_offsets", high_offsets.present())})
      .run({offsets.size.width, count},
           {words_of(sizes, false), high_sizes, widths, words_of(offsets, false), high_offsets},
           {offsets.size.width == count ? 1.0 : 0.0,
            static_cast<double>(static_cast<std::uint32_t>(stride)), static_cast<double>(stride)},
           stream);
}

void check_on_device(const Members& members, cudaStream_t stream) {
  if (members.alignment == 1 || !members.vary()) return;
  const auto low_words = [](const Matrix& table) {
    return table.present() ? words_of(table, false) : Matrix();
  };
  Program(programs::check_members, {lines("if_rows", members.first_dims.present()),
                                    lines("if_widths", members.last_dims.present()),
                                    lines("if_offsets", members.offsets.present())})
      .run(
          {members.count, 1},
          {low_words(members.first_dims), low_words(members.last_dims), low_words(members.offsets)},
          {}, stream);
}

}  // namespace tilecast::nvte

using namespace tilecast::nvte;

void nvte_splits_to_offsets(const int64_t* sizes, int64_t* offsets, size_t count, int64_t stride,
                            cudaStream_t stream) {
  guard(__func__, [&] {
    const std::int64_t length = extents_of({{count}, 1}, "sizes").width;
    RunningSums{.sizes = {const_cast<int64_t*>(sizes), TILECAST_DTYPE_INT64, {1, length}},
                .offsets = {offsets, TILECAST_DTYPE_INT64, {1, length + 1}},
                .stride = stride}
        .run(stream);
  });
}

void nvte_splits_to_offsets_2d(NVTETensor first_dims, NVTETensor last_dims, NVTETensor offsets,
                               cudaStream_t stream) {
  guard(__func__, [&] {
    const Matrix sizes = integers_of(first_dims, "first_dims");
    RunningSums{.sizes = sizes,
                .offsets = integers_of(offsets, "offsets", sizes.size.width + 1),
                .widths = integers_of(last_dims, "last_dims", sizes.size.width)}
        .run(stream);
  });
}

void nvte_splits_to_offsets_multi(NVTETensor sizes, NVTETensor* outputs, const int64_t* strides,
                                  const int* with_leading_zero, size_t count, cudaStream_t stream) {
  guard(__func__, [&] {
    if (count == 0) return;
    required(outputs, "outputs");
    required(strides, "strides");
    required(with_leading_zero, "with_leading_zero");
    const Matrix given = integers_of(sizes, "sizes");
    launch_each_member(count, [&](size_t i) {
      const std::int64_t length = given.size.width + (with_leading_zero[i] != 0 ? 1 : 0);
      RunningSums{.sizes = given,
                  .offsets = integers_of(outputs[i], "output", length),
                  .stride = strides[i]}
          .run(stream);
    });
  });
}
