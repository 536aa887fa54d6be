// DLPack's C exchange API, through which a tensor is read with no Python and no link to PyTorch.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

namespace tilecast::python {

using DlTensor = nanobind::dlpack::dltensor;

/// The table of major version 1. Its functions give 0, or else set a Python error.
struct DlExchange {
  std::uint32_t major;
  std::uint32_t minor;
  const DlExchange* older;
  void* allocate_managed;
  void* export_managed;
  void* import_managed;
  /// The shape and strides are borrowed, until Python runs again.
  int (*view)(void* tensor, DlTensor* view);
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);

  /// Null if `tensor_type` offers no such table.
  static const DlExchange* of(nanobind::handle tensor_type) {
    const auto capsule =
        nanobind::cast<nanobind::capsule>(tensor_type.attr("__dlpack_c_exchange_api__"));
    const auto* table = static_cast<const DlExchange*>(capsule.data());
    while (table != nullptr && table->major != 1) table = table->older;
    return table != nullptr && table->view != nullptr ? table : nullptr;
  }
};

}  // namespace tilecast::python
