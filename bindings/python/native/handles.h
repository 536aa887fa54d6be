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
  explicit Handles(tilecast_device device) : device_(device) {}

  /// None gives null.
  tilecast_tensor tensor(nanobind::handle description);
  TensorList tensors(nanobind::handle descriptions);
  tilecast_config config(nanobind::handle options);

 private:
  tilecast_device device_;
  std::vector<Tensor> tensors_;
  std::optional<Config> config_;
};

/// Other threads run meanwhile, since a call may compile, or run on the emulator.
template <class Function, class... Arguments>
auto call_unlocked(const Function& function, Arguments&&... arguments) {
  const nanobind::gil_scoped_release released;
  return std::invoke(function, std::forward<Arguments>(arguments)...);
}

}  // namespace tilecast::python
