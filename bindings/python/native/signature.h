// What tells one call of an op from another, apart from where its tensors are.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory_resource>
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
  /// Enough that the usual call allocates nothing.
  std::array<std::byte, 4096> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};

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
  /// The same for a kernel's tuple and dict of arguments, whose own numbers go to `numbers`.
  bool add_operands(nanobind::handle args, nanobind::handle kwargs);
  /// The same for a list of tensors that were just allocated.
  bool add_new(const nanobind::list& made);

  [[nodiscard]] bool any_requires_grad() const;

  /// Has each tensor's device, dtype, shape, strides and alignment, and which others share its
  /// address.
  std::pmr::string key;
  std::pmr::vector<Tensor> tensors;
  std::pmr::vector<const void*> addresses;
  std::pmr::vector<double> numbers;

 private:
  bool add_operand(nanobind::handle value);
  bool add_tensor(nanobind::handle tensor);

  template <class... Values>
  void append(const Values&... values) {
    std::array<char, (sizeof values + ...)> bytes;
    char* end = bytes.data();
    ((std::memcpy(end, &values, sizeof values), end += sizeof values), ...);
    key.append(bytes.data(), bytes.size());
  }

  const Framework& framework_;
};

}  // namespace tilecast::python
