// Runs an op again with no Python, given arguments that differ only in their tensors' addresses.
#pragma once

#include <nanobind/nanobind.h>

namespace tilecast::python {

void define_repeats(nanobind::module_& module);

}  // namespace tilecast::python
