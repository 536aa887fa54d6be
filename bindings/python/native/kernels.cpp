// The part of tilecast._native that says where kernels come from: packs, manifests and tuning.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "bindings/python/native/handles.h"
#include "bindings/python/native/module.h"
#include "tilecast/manifest.h"
#include "tilecast/pack.h"
#include "tilecast/tuning.h"

namespace tilecast::python {
namespace {

namespace nb = nanobind;

/// What this thread's tuning has found, as the fields of TuningResult.
thread_local std::vector<
    std::tuple<std::string, std::string, std::int64_t, std::int64_t, double, double>>
    tuning_results;

void keep_result(const tilecast_tuning_result* result, void* /*user_data*/) {
  tuning_results.emplace_back(result->spec, result->sizes, result->schedules, result->wrong,
                              result->default_microseconds, result->best_microseconds);
}

}  // namespace

void define_kernels(nb::module_& module) {
  module.def("counter", [](int counter) {
    std::int64_t value = 0;
    check(tilecast_get_counter(tilecast_counter(counter), &value));
    return value;
  });
  module.def("compute_capability", [](tilecast_device device) {
    std::int64_t value = 0;
    check(tilecast_device_get_attribute(device, TILECAST_DEVICE_COMPUTE_CAPABILITY, &value));
    return value;
  });
  module.def("load_pack_file", [](const nb::bytes& path) {
    check(call_unlocked(tilecast_pack_load_file, path.c_str()));
  });
  module.def("load_pack_memory", [](const nb::bytes& pack) {
    check(call_unlocked(tilecast_pack_load_memory, pack.data(), pack.size()));
  });
  module.def("compile_manifest", [](const nb::bytes& path, tilecast_device device, int threads) {
    check(call_unlocked(tilecast_manifest_compile_file, path.c_str(), device, threads));
  });
  module.def("begin_recording", [] { check(tilecast_manifest_begin_recording()); });
  module.def("end_recording", [](std::int64_t most_rows) {
    char* text = nullptr;
    check(tilecast_manifest_end_recording(most_rows, &text));
    return std::string(std::unique_ptr<char, void (*)(char*)>(text, tilecast_bytes_free).get());
  });
  module.def("compile_lines", [](const std::string& text, tilecast_device device, int threads) {
    check(call_unlocked(tilecast_manifest_compile, text.data(), text.size(), device, threads));
  });
  module.def("load_tuning", [](const nb::bytes& path) {
    check(call_unlocked(tilecast_tuning_load, path.c_str()));
  });
  module.def(
      "begin_tuning",
      [](const std::optional<nb::bytes>& path) {
        check(call_unlocked(tilecast_tuning_begin, path ? path->c_str() : nullptr, keep_result,
                            nullptr));
      },
      nb::arg().none());
  module.def("limit_tuning", [](std::int64_t schedules) {
    check(tilecast_tuning_set_option(TILECAST_TUNING_SCHEDULES, schedules));
  });
  module.def("end_tuning", [] {
    auto results = std::exchange(tuning_results, {});
    check(tilecast_tuning_end());
    return results;
  });
}

}  // namespace tilecast::python
