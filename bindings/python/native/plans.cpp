// Runs an op again with no Python, given arguments that differ only in their tensors' addresses,
// and in the run-time numbers of a user's kernel.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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

/// How the numbers among a kernel's arguments reach its program.
struct Numbers {
  /// Whether the constants that the kernel was compiled for are the same.
  [[nodiscard]] bool suit(std::span<const double> given) const {
    for (std::size_t i = 0; i < uses.size(); ++i) {
      if (!uses[i] &&
          std::bit_cast<std::uint64_t>(given[i]) != std::bit_cast<std::uint64_t>(first[i])) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] std::vector<double> scalars_for(std::span<const double> given) const {
    std::vector<double> changed = scalars;
    for (std::size_t i = 0; i < uses.size(); ++i) {
      if (const auto& positions = uses[i]) {
        for (const std::size_t position : *positions) changed.at(position) = given[i];
      }
    }
    return changed;
  }

  /// Of the call that made the plan: the numbers, and the program's scalars.
  std::vector<double> first;
  std::vector<double> scalars;
  /// For each number, the scalars that take it; or nothing, if it is a constant.
  std::vector<std::optional<std::vector<std::size_t>>> uses;
};

struct KeyHash : std::hash<std::string_view> {
  using is_transparent = void;  // NOLINT(readability-identifier-naming)
};

/// Its regions are the tensors of an op's arguments, and then the new ones.
struct OpPlan {
  std::unique_ptr<tilecast_plan_handle, decltype(&tilecast_plan_destroy)> plan;
  tilecast_device device;
  std::vector<nb::callable> allocators;
  nb::object current_gpu;
  std::size_t results;
  std::vector<std::size_t> written;
  Numbers numbers;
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

  nb::object run(nb::handle op, nb::handle arguments, bool grad_enabled, nb::handle args,
                 nb::handle kwargs) {
    interrupted = true;
    Signature signature(framework_);
    if (!sign(signature, op, arguments, args, kwargs)) return nb::none();
    if (grad_enabled && signature.any_requires_grad()) return nb::none();
    const auto alike = plans_.find(std::string_view(signature.key));
    if (alike == plans_.end()) return nb::none();
    const auto found = std::ranges::find_if(
        alike->second, [&](const auto& plan) { return plan->numbers.suit(signature.numbers); });
    if (found == alike->second.end()) return nb::none();
    // Allocating runs Python, and so other threads, which may empty the table.
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    const std::shared_ptr<const OpPlan> kept = *found;
    if (!kept->current_gpu.is_none() && nb::cast<int>(kept->current_gpu()) != kept->device) {
      return nb::none();
    }
    nb::list made;
    for (const nb::callable& allocate : kept->allocators) made.append(allocate());
    if (!signature.add_new(made)) return nb::none();

    const tilecast_status status = launch(*kept, signature);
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

  nb::list make(nb::handle op, nb::handle arguments, nb::handle work, const nb::callable& first,
                nb::handle args, nb::handle kwargs) {
    Planning planning;
    interrupted = !planning.active;
    auto results = nb::cast<nb::list>(first());
    Signature signature(framework_);
    if (!sign(signature, op, arguments, args, kwargs)) return results;
    std::string key(signature.key);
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
                std::move(written),
                {{signature.numbers.begin(), signature.numbers.end()},
                 nb::cast<std::vector<double>>(work.attr("scalars")),
                 nb::cast<decltype(Numbers::uses)>(work.attr("uses_of_numbers"))}};
    if (kept.numbers.uses.size() != signature.numbers.size()) {
      throw nb::value_error("the work must give a use for each number");
    }
    if (plans_.size() == most_plans) plans_.clear();
    auto& alike = plans_[std::move(key)];
    std::erase_if(alike, [&](const auto& old) { return old->numbers.suit(signature.numbers); });
    alike.push_back(std::make_shared<const OpPlan>(std::move(kept)));
    return results;
  }

 private:
  static bool sign(Signature& signature, nb::handle op, nb::handle arguments, nb::handle args,
                   nb::handle kwargs) {
    return signature.add(op) && signature.add(arguments) &&
           (args.is_none() || signature.add_operands(args, kwargs));
  }

  [[nodiscard]] tilecast_status launch(const OpPlan& kept, const Signature& signature) const {
    const auto& addresses = signature.addresses;
    const auto stream = current_stream(kept.device);
    const auto bits = [](double number) { return std::bit_cast<std::uint64_t>(number); };
    if (std::ranges::equal(signature.numbers, kept.numbers.first, {}, bits, bits)) {
      return call_unlocked(tilecast_plan_run, kept.plan.get(), addresses.data(), addresses.size(),
                           stream);
    }
    const std::vector<double> scalars = kept.numbers.scalars_for(signature.numbers);
    return call_unlocked(tilecast_plan_run_with_scalars, kept.plan.get(), addresses.data(),
                         addresses.size(), scalars.data(), scalars.size(), stream);
  }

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
  /// Those with one key differ in their constants.
  std::unordered_map<std::string, std::vector<std::shared_ptr<const OpPlan>>, KeyHash,
                     std::equal_to<>>
      plans_;
};

/// The reads are those of language/_outside.py.
bool are_identical(const nb::tuple& reads) {
  return std::all_of(reads.begin(), reads.end(), [](nb::handle each) {
    const auto read = nb::cast<nb::tuple>(each);
    return read[0](read[1], read[2]).is(read[3]);
  });
}

}  // namespace

void define_plans(nb::module_& module) {
  nb::class_<Plans>(module, "Plans")
      .def(nb::init<nb::handle, nb::callable, nb::callable>())
      .def("run", &Plans::run, nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg() = nb::none(), nb::arg() = nb::none())
      .def("make", &Plans::make, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg() = nb::none(), nb::arg() = nb::none());
  module.def("are_identical", are_identical);
}

}  // namespace tilecast::python
