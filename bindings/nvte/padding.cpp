#include "bindings/nvte/padding.h"

#include "bindings/nvte/list.h"
#include "bindings/nvte/program.h"

namespace tilecast::nvte {
namespace {

Matrix bytes_in(NamedSlot data) {
  const std::int64_t bits = data.size().width * tilecast_dtype_bits(native(data.dtype()));
  if (bits % 8 != 0 || (bits == 0 && data.size().width != 0)) {
    refuse("{} is {} of shape {}, but its rows must be whole bytes of a known dtype", data.name(),
           dtype_name(data.dtype()), shape_text(data.shape()));
  }
  return {data.pointer(), TILECAST_DTYPE_UINT8, {data.size().rows, bits / 8}};
}

void change_rows(size_t count, const NVTETensor* inputs, const NVTETensor* outputs, const int* rows,
                 bool pads, cudaStream_t stream) {
  if (count == 0) return;
  required(inputs, "inputs");
  required(outputs, "outputs");
  required(rows, "rows");
  launch_each_member(count, [&](size_t i) {
    const NamedSlot from = Argument(inputs[i], "input").data();
    const NamedSlot to = Argument(outputs[i], "output").data();
    const Extents size = from.matrix().size;
    if (pads ? rows[i] < size.rows : rows[i] > size.rows) {
      refuse("rows is {}, but must be at {} the input's {}", rows[i], pads ? "least" : "most",
             size.rows);
    }
    to.check_dtype({from.dtype()});
    (void)to.exactly({rows[i], size.width});
    copy_rows(bytes_in(from), bytes_in(to), 1, stream);
  });
}

}  // namespace

void copy_rows(const Matrix& from, const Matrix& to, std::int64_t times, cudaStream_t stream) {
  if (to.size.rows > UINT32_MAX)
    refuse("the output has {} rows, over the limit of 2^32 - 1", to.size.rows);
  Program(programs::copy_rows,
          {{"in", element_type(from.dtype)},
           {"out", element_type(to.dtype)},
           {"convert", from.dtype == to.dtype ? "tile.broadcast" : "tile.convert"}})
      .run(to.size, {from, to}, {static_cast<double>(from.size.rows), static_cast<double>(times)},
           stream);
}

}  // namespace tilecast::nvte

using namespace tilecast::nvte;

void nvte_multi_padding(size_t count, const NVTETensor* inputs, NVTETensor* outputs,
                        const int* rows, cudaStream_t stream) {
  guard(__func__, [&] { change_rows(count, inputs, outputs, rows, true, stream); });
}

void nvte_multi_unpadding(size_t count, const NVTETensor* inputs, NVTETensor* outputs,
                          const int* rows, cudaStream_t stream) {
  guard(__func__, [&] { change_rows(count, inputs, outputs, rows, false, stream); });
}
