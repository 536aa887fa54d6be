// What tells one call of an op from another, apart from where its tensors are.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <vector>

#include "bindings/python/native/dlpack.h"

namespace tilecast::python {

/// The types of PyTorch that arguments have, and how to read a tensor. They outlive all calls.
struct Framework {
  nanobind::handle torch;
  /// Whether a subclass's values are in its own memory, and not in tensors that it wraps.
  nanobind::callable has_own_memory;
  nanobind::handle tensor = torch.attr("Tensor");
  nanobind::handle parameter = torch.attr("nn").attr("Parameter");
  nanobind::handle dtype = torch.attr("dtype");
  const DlExchange* exchange = DlExchange::of(tensor);
  /// Whether a tensor's values are the negatives of its memory, which DLPack does not tell.
  nanobind::handle is_negated = tensor.attr("is_neg");
  nanobind::object requires_grad = nanobind::steal(PyUnicode_InternFromString("requires_grad"));
};

class Signature {
 public:
  struct Tensor {
    nanobind::handle object;
    /// From its first element to the end of its last.
    std::size_t bytes;
  };

  explicit Signature(const Framework& framework);

  /// Takes tensors and plain values, and tuples, lists and dicts of those. Gives false for anything
  /// else, and for a tensor whose values are not in memory.
  bool add(nanobind::handle value, int depth = 0);
  /// The same for a list of tensors that were just allocated.
  bool add_new(const nanobind::list& made);

  [[nodiscard]] bool any_requires_grad() const;

  /// Has each tensor's device, dtype, shape, strides and alignment, and which others share its
  /// address.
  std::string key;
  std::vector<Tensor> tensors;
  std::vector<const void*> addresses;

 private:
  bool add_tensor(nanobind::handle tensor);

  template <class... Values>
  void append(const Values&... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  }

  const Framework& framework_;
};

}  // namespace tilecast::python
