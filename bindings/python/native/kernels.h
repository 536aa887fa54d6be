#pragma once

#include <nanobind/nanobind.h>

namespace tilecast::python {

void define_kernels(nanobind::module_& module);

}  // namespace tilecast::python
