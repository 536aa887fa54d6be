// The parts of tilecast._native that have files of their own.
#pragma once

#include <nanobind/nanobind.h>

namespace tilecast::python {

void define_kernels(nanobind::module_& module);
void define_plans(nanobind::module_& module);

}  // namespace tilecast::python
