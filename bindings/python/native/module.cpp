// tilecast._native: the C API's calls, with descriptions in place of handles. See _native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <string>
#include <type_traits>

#include "bindings/python/native/handles.h"
#include "bindings/python/native/module.h"
#include "tilecast/formats.h"

namespace tilecast::python {
namespace {

namespace nb = nanobind;

/// What Python passes for a parameter of the C API.
template <class Parameter>
using Given = std::conditional_t<
    std::is_same_v<Parameter, tilecast_tensor> || std::is_same_v<Parameter, tilecast_config>,
    nb::handle,
    std::conditional_t<std::is_same_v<Parameter, tilecast_stream>, std::uintptr_t, std::int64_t>>;

template <class Parameter>
Parameter convert(Handles& handles, Given<Parameter> given) {
  if constexpr (std::is_same_v<Parameter, tilecast_tensor>) {
    return handles.tensor(given);
  } else if constexpr (std::is_same_v<Parameter, tilecast_config>) {
    return handles.config(given);
  } else if constexpr (std::is_same_v<Parameter, tilecast_stream>) {
    return reinterpret_cast<tilecast_stream>(given);
  } else {
    return static_cast<Parameter>(given);
  }
}

/// Takes the device of all tensors, and then the function's own parameters.
template <class... Parameters>
void define(nb::module_& module, const char* name, tilecast_status (*function)(Parameters...)) {
  module.def(name, [function](tilecast_device device, Given<Parameters>... given) {
    Handles handles(device);
    check(call_unlocked(function, convert<Parameters>(handles, given)...));
  });
}

/// The same for a query, whose last parameter gets the bytes that it returns.
template <class... Parameters>
void define_size(nb::module_& module, const char* name,
                 std::type_identity_t<tilecast_status (*)(Parameters..., size_t*)> function) {
  module.def(name, [function](tilecast_device device, Given<Parameters>... given) {
    Handles handles(device);
    size_t bytes = 0;
    check(function(convert<Parameters>(handles, given)..., &bytes));
    return bytes;
  });
}

/// A dict from the name of each row of one of the library's tables to the `columns` of that row.
template <class Row>
void define_table(nb::module_& module, const char* name, const Row* (*table)(size_t),
                  auto columns) {
  const nb::dict rows;
  for (size_t i = 0; const Row* row = table(i); ++i) rows[row->name] = columns(*row);
  module.attr(name) = rows;
}

void define_tables(nb::module_& module) {
  define_table(module, "DTYPES", tilecast_dtype_table, [](const auto& row) {
    return nb::make_tuple(row.kind == TILECAST_KIND_PLAIN, row.array_name, row.bits,
                          row.safetensors_name);
  });
  define_table(module, "RECIPES", tilecast_recipe_table, [](const auto& row) {
    const auto name = [](tilecast_dtype dtype) { return tilecast_dtype_table(dtype)->name; };
    return nb::make_tuple(int{row.scaling}, nb::make_tuple(name(row.codes[0]), name(row.codes[1])),
                          name(row.scale_dtype), nb::make_tuple(row.block_rows, row.block_columns),
                          row.decoded != 0);
  });
  define_table(module, "IR_TYPES", tilecast_dtype_table,
               [](const auto& row) { return row.ir_name; });
  define_table(module, "RECIPE_SPEC_NAMES", tilecast_recipe_table,
               [](const auto& row) { return row.spec_name; });
  define_table(module, "SCALE_LAYOUTS", tilecast_scale_layout_table,
               [](const auto& row) { return int{row.layout}; });
  define_table(module, "ACTIVATIONS", tilecast_activation_table, [](const auto& row) {
    return nb::make_tuple(row.always_gated != 0, row.alpha, row.limit);
  });
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("tilecast.errors").attr("_class_of")(int{error.status()});
    // A message may quote a path, which need not be UTF-8.
    PyErr_SetObject(type.ptr(), nb::steal(PyUnicode_DecodeFSDefault(error.what())).ptr());
  }
}

void define_quantization(nb::module_& module) {
  define(module, "quantize", tilecast_quantize);
  define(module, "dequantize", tilecast_dequantize);
  define(module, "compute_amax", tilecast_compute_amax);
  define(module, "compute_scale", tilecast_compute_scale);
  define(module, "convert_scales", tilecast_convert_scales);
  define_size<tilecast_tensor, tilecast_tensor, tilecast_config>(module, "quantize_workspace_size",
                                                                 tilecast_quantize_workspace_size);
  define(
      module, "update_scales",
      +[](tilecast_tensor history, tilecast_tensor scales, tilecast_dtype dtype,
          tilecast_config config, tilecast_stream stream) {
        return tilecast_update_scales(history, scales, nullptr, nullptr, nullptr, dtype, config,
                                      stream);
      });
  module.def("quantize_list",
             [](tilecast_device device, const nb::list& inputs, const nb::list& outputs,
                nb::handle options, std::uintptr_t stream) {
               Handles handles(device);
               const TensorList from = handles.tensors(inputs);
               const TensorList to = handles.tensors(outputs);
               check(call_unlocked(tilecast_quantize_list, from.data(), to.data(),
                                   detail::common_length(from, to), handles.config(options),
                                   convert<tilecast_stream>(handles, stream)));
             });
  module.def("dequantize_list", [](tilecast_device device, const nb::list& inputs,
                                   const nb::list& outputs, std::uintptr_t stream) {
    Handles handles(device);
    call_unlocked(dequantize_list, handles.tensors(inputs), handles.tensors(outputs),
                  convert<tilecast_stream>(handles, stream));
  });
  module.def("plan_slot", [](nb::handle tensor, int slot) {
    Handles handles(TILECAST_DEVICE_EMULATOR);
    tilecast_buffer needed{};
    check(tilecast_tensor_plan_slot(handles.tensor(tensor), tilecast_slot(slot), &needed));
    return nb::make_tuple(int{needed.dtype}, Buffer(needed).extents());
  });
}

void define_products(nb::module_& module) {
  using T = tilecast_tensor;
  define(module, "repack", tilecast_repack);
  module.def("repacked_scales", [](nb::handle weights) {
    Handles handles(TILECAST_DEVICE_EMULATOR);
    tilecast_buffer needed{};
    check(tilecast_repacked_scales(handles.tensor(weights), &needed));
    return Buffer(needed).extents();
  });
  define(module, "gemm", tilecast_gemm);
  define(
      module, "batched_gemm",
      +[](T activations, T weights, T output, tilecast_config config, tilecast_stream stream) {
        return tilecast_batched_gemm(activations, weights, output, nullptr, config, stream);
      });
  define_size<T, T, T, tilecast_config>(
      module, "gemm_workspace_size",
      [](T activations, T weights, T output, tilecast_config config, size_t* bytes) {
        return tilecast_gemm_workspace_size(activations, weights, output, nullptr, config, bytes);
      });
  define(module, "moe", tilecast_moe);
  define(module, "moe_from_logits", tilecast_moe_from_logits);
  define(module, "moe_top_k", tilecast_moe_top_k);
  define_size<T, T, std::int64_t, T, T, T, tilecast_config>(
      module, "moe_from_logits_workspace_size", tilecast_moe_from_logits_workspace_size);
  define(module, "moe_route", tilecast_moe_route);
  define(module, "moe_combine", tilecast_moe_combine);
  define_size<T, T, T, T, T, T, tilecast_config>(module, "moe_workspace_size",
                                                 tilecast_moe_workspace_size);
  define_size<T, std::int64_t>(module, "moe_route_workspace_size",
                               tilecast_moe_route_workspace_size);
  module.def("moe_tile_size", [](std::int64_t tokens, std::int64_t top_k, std::int64_t experts) {
    std::int64_t tile_size = 0;
    check(tilecast_moe_tile_size(tokens, top_k, experts, &tile_size));
    return tile_size;
  });
}

void define_programs(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def(nb::init<const std::string&>())
      .def("emit", [](const Program& program, const std::string& fields,
                      int stage) { return program.emit(fields, tilecast_stage(stage)); })
      .def("written_views",
           [](const Program& program) {
             size_t count = 0;
             check(tilecast_program_written_views(program.handle(), nullptr, 0, &count));
             std::vector<std::uint8_t> written(count);
             check(tilecast_program_written_views(program.handle(), written.data(), count, &count));
             return written;
           })
      .def("launch",
           [](const Program& program, tilecast_device device, std::int64_t rows, std::int64_t width,
              const nb::list& tensors, const std::vector<double>& scalars, std::uintptr_t stream) {
             Handles handles(device);
             call_unlocked(&Program::launch, program, rows, width, handles.tensors(tensors),
                           scalars, convert<tilecast_stream>(handles, stream));
           });
}

}  // namespace
}  // namespace tilecast::python

NB_MODULE(_native, module) {
  using namespace tilecast::python;
  // Programs and plans stay in caches until the process ends, which must be silent.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(raise_in_python);
  module.def("version", tilecast_version);
  define_tables(module);
  define_plans(module);
  define_quantization(module);
  define_products(module);
  define_programs(module);
  define_kernels(module);
}
