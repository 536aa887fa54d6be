#include "bindings/python/native/signature.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tilecast::python {

namespace nb = nanobind;

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the room is written before it is read.
Signature::Signature(const Framework& framework)
    : key(&memory_),
      tensors(&memory_),
      addresses(&memory_),
      numbers(&memory_),
      framework_(framework) {
  key.reserve(1024);
  tensors.reserve(16);
  addresses.reserve(16);
  numbers.reserve(8);
}

bool Signature::add(nb::handle value, int depth) {
  PyObject* const object = value.ptr();
  if (value.is_none() || PyBool_Check(object) || value.type().is(framework_.dtype)) {
    append('o', reinterpret_cast<std::uintptr_t>(object));
    return true;
  }
  if (PyUnicode_CheckExact(object)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(object, &size);
    if (text == nullptr) {
      PyErr_Clear();
      return false;
    }
    append('s', size);
    key.append(text, size);
    return true;
  }
  if (PyFloat_CheckExact(object)) {
    append('f', PyFloat_AsDouble(object));
    return true;
  }
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    append('i', PyLong_AsLongLongAndOverflow(object, &overflow));
    return overflow == 0;
  }

  if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(framework_.tensor.ptr()))) {
    const nb::handle type = value.type();
    const bool in_memory = type.is(framework_.tensor) || type.is(framework_.parameter) ||
                           framework_.has_own_memory(value).is(Py_True);
    return in_memory && framework_.is_negated(value).is(Py_False) && add_tensor(value);
  }

  // No op's arguments nest deeper, but a wrong option could hold itself.
  if (depth == 2) return false;
  if (PyDict_CheckExact(object)) {
    append('d', PyDict_Size(object));
    PyObject* name = nullptr;
    PyObject* option = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &name, &option) != 0;) {
      if (!add(name, depth + 1) || !add(option, depth + 1)) return false;
    }
    return true;
  }
  const bool is_tuple = PyTuple_CheckExact(object);
  if (!is_tuple && !PyList_CheckExact(object)) return false;
  const Py_ssize_t size = Py_SIZE(object);
  append('l', size);
  for (Py_ssize_t at = 0; at < size; ++at) {
    if (!add(is_tuple ? PyTuple_GetItem(object, at) : PyList_GetItem(object, at), depth + 1)) {
      return false;
    }
  }
  return true;
}

bool Signature::add_operands(nb::handle args, nb::handle kwargs) {
  const auto positional = nb::cast<nb::tuple>(args);
  append('a', positional.size());
  for (const nb::handle value : positional) {
    if (!add_operand(value)) return false;
  }
  for (const auto [name, value] : nb::cast<nb::dict>(kwargs)) {
    if (!add(name) || !add_operand(value)) return false;
  }
  return true;
}

bool Signature::add_operand(nb::handle value) {
  if (PyFloat_CheckExact(value.ptr())) {
    append('F');
    numbers.push_back(PyFloat_AsDouble(value.ptr()));
    return true;
  }
  if (!PyLong_CheckExact(value.ptr())) return add(value, 1);
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  // Only a first call can say whether its parameter takes more than 32 bits.
  append('I', std::in_range<std::int32_t>(number) ? 0 : number);
  numbers.push_back(static_cast<double>(number));
  return overflow == 0;
}

bool Signature::add_new(const nb::list& made) {
  return std::all_of(made.begin(), made.end(), [&](nb::handle each) { return add_tensor(each); });
}

bool Signature::any_requires_grad() const {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    return nb::getattr(tensor.object, framework_.requires_grad).is(Py_True);
  });
}

bool Signature::add_tensor(nb::handle tensor) {
  DlTensor view;
  if (framework_.exchange == nullptr) return false;
  if (framework_.exchange->view(tensor.ptr(), &view) != 0) {
    PyErr_Clear();
    return false;
  }
  const void* const address = static_cast<const char*>(view.data) + view.byte_offset;
  const auto first_alike = std::ranges::find(addresses, address) - addresses.begin();
  // An op copies what is less aligned than it needs, which is at most 16 bytes.
  const int alignment = std::countr_zero(std::bit_cast<std::uintptr_t>(address) | 16U);
  append('t', first_alike, alignment, view.device, view.dtype, view.ndim);
  for (const std::int64_t* values : {view.shape, view.strides}) {
    key.append(reinterpret_cast<const char*>(values), view.ndim * sizeof *values);
  }
  std::int64_t span = 1;
  for (int axis = 0; axis < view.ndim && span != 0; ++axis) {
    span = view.shape[axis] == 0 ? 0 : span + (view.shape[axis] - 1) * view.strides[axis];
  }
  tensors.emplace_back(tensor, span * view.dtype.bits * view.dtype.lanes / 8);
  addresses.push_back(address);
  return true;
}

}  // namespace tilecast::python
