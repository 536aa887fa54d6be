// Makes handles of the C API from their descriptions in Python, whose types are in _abi.py.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tilecast/tilecast.hpp"

namespace tilecast::python {

/// The handles of one call.
class Handles {
 public:
  explicit Handles(tilecast_device device) : device_(device) {
    tensors_.reserve(8);
    slots_.reserve(4);
  }

  /// None gives null.
  tilecast_tensor tensor(nanobind::handle description);
  TensorList tensors(nanobind::handle descriptions);
  tilecast_config config(nanobind::handle options);
  /// Takes a new address for each slot that has been set, in the same order.
  void move_slots(const nanobind::list& addresses);

 private:
  struct Slot {
    tilecast_tensor tensor;
    tilecast_slot which;
    tilecast_buffer buffer;
  };

  tilecast_device device_;
  std::vector<Tensor> tensors_;
  std::vector<Slot> slots_;
  std::optional<Config> config_;
};

/// Other threads run meanwhile, since a call may compile, or run on the emulator.
template <class Function, class... Arguments>
auto call_unlocked(Function function, Arguments&&... arguments) {
  const nanobind::gil_scoped_release released;
  return std::invoke(function, std::forward<Arguments>(arguments)...);
}

}  // namespace tilecast::python
