#include "bindings/python/native/handles.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <string>
#include <utility>

namespace tilecast::python {
namespace {

namespace nb = nanobind;

// As in _abi.py. In C these have calls of their own.
constexpr int epilogue_option = -1;
constexpr int decoder_option = -2;

std::pair<tilecast_slot, tilecast_buffer> read_slot(nb::handle description) {
  const auto [slot, address, dtype, shape, row_stride, owner] =
      nb::cast<std::tuple<int, std::uintptr_t, int, nb::tuple, std::int64_t, nb::handle>>(
          description);
  if (shape.size() > TILECAST_MAX_RANK) {
    throw Error(TILECAST_ERROR_INVALID_ARGUMENT,
                "tilecast: a tensor has " + std::to_string(shape.size()) +
                    " dimensions, but may have at most " + std::to_string(TILECAST_MAX_RANK));
  }
  tilecast_buffer buffer{
      reinterpret_cast<void*>(address), tilecast_dtype(dtype), 0, {}, row_stride};
  for (const nb::handle extent : shape)
    buffer.shape[buffer.rank++] = nb::cast<std::int64_t>(extent);
  return {tilecast_slot(slot), buffer};
}

}  // namespace

tilecast_tensor Handles::tensor(nb::handle description) {
  if (description.is_none()) return nullptr;
  const auto [attributes, buffers] = nb::cast<std::pair<nb::tuple, nb::list>>(description);
  Tensor& made = tensors_.emplace_back();
  made.set_attribute(TILECAST_TENSOR_DEVICE, device_);
  for (const nb::handle attribute : attributes) {
    const auto [which, value] = nb::cast<std::pair<int, std::int64_t>>(attribute);
    made.set_attribute(tilecast_tensor_attribute(which), value);
  }
  for (const nb::handle slot : buffers) {
    const auto [which, buffer] = read_slot(slot);
    made.set_slot(which, buffer);
  }
  return made.handle();
}

TensorList Handles::tensors(nb::handle descriptions) {
  TensorList list;
  for (const nb::handle description : descriptions) list.push_back(tensor(description));
  return list;
}

tilecast_config Handles::config(nb::handle options) {
  const auto list = nb::cast<nb::list>(options);
  if (list.empty()) return nullptr;
  Config& made = config_.emplace();
  for (const nb::handle option : list) {
    const auto [code, value] = nb::cast<std::pair<int, nb::handle>>(option);
    if (code == epilogue_option) {
      const auto [program, descriptions, scalars] =
          nb::cast<std::tuple<const Program*, nb::list, std::vector<double>>>(value);
      const TensorList list = tensors(descriptions);
      check(tilecast_config_set_epilogue(made.handle(), program->handle(), list.data(), list.size(),
                                         scalars.data(), scalars.size()));
    } else if (code == decoder_option) {
      check(tilecast_config_set_decoder(made.handle(), nb::cast<const Program&>(value).handle()));
    } else if (nb::isinstance<nb::tuple>(value)) {
      check(tilecast_config_set_tensor(made.handle(), tilecast_config_option(code), tensor(value)));
    } else if (nb::isinstance<nb::float_>(value)) {
      made.set_float(tilecast_config_option(code), static_cast<float>(nb::cast<double>(value)));
    } else {
      made.set_int(tilecast_config_option(code), nb::cast<std::int64_t>(value));
    }
  }
  return made.handle();
}

}  // namespace tilecast::python
