// Runs an op again with no Python, given arguments that differ only in their tensors' addresses.
#include <nanobind/stl/vector.h>

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bindings/python/native/handles.h"
#include "bindings/python/native/module.h"
#include "bindings/python/native/signature.h"
#include "tilecast/plan.h"

namespace tilecast::python {
namespace {

namespace nb = nanobind;

constexpr std::size_t most_plans = 8192;

/// Set by every op. One that runs inside another, as from a finalizer, gets into that one's plan.
thread_local bool interrupted = false;

/// Its regions are the tensors of an op's arguments, and then the new ones.
struct OpPlan {
  std::unique_ptr<tilecast_plan_handle, decltype(&tilecast_plan_destroy)> plan;
  tilecast_device device;
  std::vector<nb::callable> allocators;
  nb::object current_gpu;
  std::size_t results;
  std::vector<std::size_t> written;
};

/// Ends the thread's planning, unless that was begun by someone else.
struct Planning {
  bool active = tilecast_plan_begin() == TILECAST_OK;
  ~Planning() {
    if (active) static_cast<void>(tilecast_plan_end(nullptr, 0, nullptr));
  }
};

/// See _native.pyi.
class Plans {
 public:
  Plans(nb::handle torch, nb::callable has_own_memory, nb::callable mark_written)
      : framework_{torch, std::move(has_own_memory)}, mark_written_(std::move(mark_written)) {}

  nb::object run(nb::handle op, nb::handle arguments, bool grad_enabled) {
    interrupted = true;
    Signature signature(framework_);
    if (!signature.add(op) || !signature.add(arguments)) return nb::none();
    if (grad_enabled && signature.any_requires_grad()) return nb::none();
    const auto found = plans_.find(signature.key);
    if (found == plans_.end()) return nb::none();
    // Allocating runs Python, and so other threads, which may empty the table.
    const std::shared_ptr<const OpPlan> kept = found->second;
    if (!kept->current_gpu.is_none() && nb::cast<int>(kept->current_gpu()) != kept->device) {
      return nb::none();
    }
    nb::list made;
    for (const nb::callable& allocate : kept->allocators) made.append(allocate());
    if (!signature.add_new(made)) return nb::none();

    const tilecast_status status =
        call_unlocked(tilecast_plan_run, kept->plan.get(), signature.addresses.data(),
                      signature.addresses.size(), current_stream(kept->device));
    // Tensors meet in a new way, and the op's own checks say whether they may.
    if (status == TILECAST_ERROR_INVALID_ARGUMENT) return nb::none();
    check(status);
    if (!kept->written.empty()) {
      nb::list written;
      for (const std::size_t index : kept->written) written.append(signature.tensors[index].object);
      mark_written_(written);
    }
    if (PyList_SetSlice(made.ptr(), kept->results, PY_SSIZE_T_MAX, nullptr) != 0) {
      throw nb::python_error();
    }
    return made;
  }

  nb::list make(nb::handle op, nb::handle arguments, nb::handle work, const nb::callable& first) {
    Planning planning;
    interrupted = !planning.active;
    auto results = nb::cast<nb::list>(first());
    Signature signature(framework_);
    if (!signature.add(op) || !signature.add(arguments)) return results;
    std::string key = signature.key;
    const nb::object needs = work.attr("needs")(results);
    if (needs.is_none() || !signature.add_new(nb::cast<nb::list>(needs[0]))) return results;

    std::vector<tilecast_region> regions;
    std::vector<std::size_t> written;
    for (const auto& [object, bytes] : signature.tensors) {
      // Which argument it was is unknown if one object is given twice, so all count.
      for (const nb::handle each : work.attr("written")) {
        if (each.is(object)) written.push_back(regions.size());
      }
      regions.push_back({signature.addresses[regions.size()], bytes});
    }
    if (interrupted) return results;
    planning.active = false;
    tilecast_plan plan = nullptr;
    // This fails if a slot lies in a copy of an argument.
    if (tilecast_plan_end(regions.data(), regions.size(), &plan) != TILECAST_OK) return results;
    OpPlan kept{{plan, tilecast_plan_destroy},
                nb::cast<tilecast_device>(work.attr("device")),
                nb::cast<std::vector<nb::callable>>(needs[1]),
                needs[2],
                results.size(),
                std::move(written)};
    if (plans_.size() == most_plans) plans_.clear();
    plans_[std::move(key)] = std::make_shared<const OpPlan>(std::move(kept));
    return results;
  }

 private:
  [[nodiscard]] tilecast_stream current_stream(tilecast_device device) const {
    void* stream = nullptr;
    if (device != TILECAST_DEVICE_EMULATOR &&
        framework_.exchange->current_stream(nb::device::cuda::value, device, &stream) != 0) {
      throw nb::python_error();
    }
    return static_cast<tilecast_stream>(stream);
  }

  Framework framework_;
  nb::callable mark_written_;
  std::unordered_map<std::string, std::shared_ptr<const OpPlan>> plans_;
};

}  // namespace

void define_plans(nb::module_& module) {
  nb::class_<Plans>(module, "Plans")
      .def(nb::init<nb::handle, nb::callable, nb::callable>())
      .def("run", &Plans::run)
      .def("make", &Plans::make);
}

}  // namespace tilecast::python
