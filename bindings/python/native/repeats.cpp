#include "bindings/python/native/repeats.h"

#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "bindings/python/native/handles.h"
#include "bindings/python/native/signature.h"

namespace tilecast::python {
namespace {

namespace nb = nanobind;

constexpr std::size_t most_repeats = 8192;

/// A slot, and where it lies in one of the arguments' tensors or, after those, the new ones.
struct Source {
  Handles::Slot* slot;
  std::size_t tensor;
  std::uintptr_t offset;
};

/// Gives nothing for a slot in a copy, or in tensors that a later call could tell apart.
std::optional<Source> source_of(Handles::Slot& slot, const Signature& signature) {
  const auto address = reinterpret_cast<std::uintptr_t>(slot.buffer.data);
  std::optional<Source> found;
  for (std::size_t index = 0; index < signature.tensors.size(); ++index) {
    const std::uintptr_t offset = address - signature.tensors[index].address;
    if (offset != 0 && offset >= signature.tensors[index].bytes) continue;
    if (found && found->offset != offset) return std::nullopt;
    if (!found) found = Source{&slot, index, offset};
  }
  return found;
}

struct Repeat {
  tilecast_device device;
  std::vector<Call> calls;
  std::vector<Source> sources;
  std::vector<std::size_t> written;
  std::vector<nb::callable> allocators;
  /// Unless None, the allocators serve only while this gives `device`.
  nb::object current_gpu;
  std::size_t results;
  /// Guarded by the GIL, which a thread gives up while it uses the handles.
  bool busy = false;

  tilecast_status run(const Signature& signature, tilecast_stream stream) const {
    for (const auto& [slot, tensor, offset] : sources) {
      void* const address = reinterpret_cast<void*>(signature.tensors[tensor].address + offset);
      if (slot->buffer.data == address) continue;
      slot->buffer.data = address;
      const tilecast_status status =
          tilecast_tensor_set_slot(slot->tensor, slot->which, &slot->buffer);
      if (status != TILECAST_OK) return status;
    }
    for (const Call& call : calls) {
      if (const tilecast_status status = call.run(stream); status != TILECAST_OK) return status;
    }
    return TILECAST_OK;
  }
};

/// See _native.pyi.
class Repeats {
 public:
  Repeats(nb::handle tensor, nb::handle parameter, nb::handle dtype, nb::callable has_own_memory,
          nb::callable mark_written)
      : framework_{tensor,
                   dtype,
                   DlExchange::of(tensor),
                   tensor.attr("is_neg"),
                   std::move(has_own_memory),
                   parameter},
        mark_written_(std::move(mark_written)) {}

  nb::object run(nb::handle op, nb::handle arguments, bool grad_enabled) {
    Signature signature(framework_);
    if (!signature.add(op) || !signature.add(arguments)) return nb::none();
    if (grad_enabled && signature.any_requires_grad()) return nb::none();
    const auto found = kept_.find(signature.key);
    if (found == kept_.end()) return nb::none();
    // Allocating runs Python, and so other threads, which may empty the table.
    const std::shared_ptr<Repeat> repeat = found->second;
    if (!repeat->current_gpu.is_none() && nb::cast<int>(repeat->current_gpu()) != repeat->device) {
      kept_.erase(signature.key);
      return nb::none();
    }
    nb::list made;
    for (const nb::callable& allocate : repeat->allocators) made.append(allocate());
    if (!signature.add_new(made) || repeat->busy) return nb::none();

    const tilecast_stream stream = current_stream(repeat->device);
    repeat->busy = true;
    const tilecast_status status = call_unlocked(&Repeat::run, *repeat, signature, stream);
    repeat->busy = false;
    check(status);
    if (!repeat->written.empty()) {
      nb::list written;
      for (const std::size_t index : repeat->written)
        written.append(signature.tensors[index].object);
      mark_written_(written);
    }
    if (PyList_SetSlice(made.ptr(), repeat->results, PY_SSIZE_T_MAX, nullptr) != 0) {
      throw nb::python_error();
    }
    return made;
  }

  void keep(nb::handle op, nb::handle arguments, tilecast_device device, const nb::list& calls,
            const nb::list& made, std::size_t results, const nb::list& written,
            std::vector<nb::callable> allocators, nb::object current_gpu) {
    Signature signature(framework_);
    if (!signature.add(op) || !signature.add(arguments)) return;
    std::string key = signature.key;
    if (!signature.add_new(made)) return;

    auto repeat = std::make_shared<Repeat>(
        Repeat{device, {}, {}, {}, std::move(allocators), std::move(current_gpu), results});
    for (const nb::handle call : calls) repeat->calls.push_back(std::move(nb::cast<Call&>(call)));
    for (Call& call : repeat->calls) {
      for (Handles::Slot& slot : call.handles.slots) {
        if (slot.buffer.data == nullptr) continue;
        const std::optional<Source> source = source_of(slot, signature);
        if (!source) return;
        repeat->sources.push_back(*source);
      }
    }
    for (const nb::handle tensor : written) {
      // Which argument it was is unknown if one object is given twice, so all count.
      for (std::size_t index = 0; index < signature.tensors.size(); ++index) {
        if (signature.tensors[index].object.is(tensor)) repeat->written.push_back(index);
      }
    }
    if (kept_.size() == most_repeats) kept_.clear();
    kept_.emplace(std::move(key), std::move(repeat));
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
  std::unordered_map<std::string, std::shared_ptr<Repeat>> kept_;
};

}  // namespace

void define_repeats(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Call>(module, "Call").doc() = "A call that has run, for Repeats.keep().";
  nb::class_<Repeats>(module, "Repeats")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::callable, nb::callable>())
      .def("run", &Repeats::run)
      .def("keep", &Repeats::keep, "op"_a, "arguments"_a, nb::kw_only(), "device"_a, "calls"_a,
           "made"_a, "results"_a, "written"_a, "allocators"_a, "current_gpu"_a.none());
}

}  // namespace tilecast::python
