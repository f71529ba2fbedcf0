// The binding functions that have a source file of their own, each of the same name.
#pragma once

#include <pybind11/pybind11.h>

namespace vacform::python {

void bind_barriers(pybind11::module_& module);
void bind_lattice_energy(pybind11::module_& module);
void bind_kmc(pybind11::module_& module);
void bind_lattice(pybind11::module_& module);
void bind_text(pybind11::module_& module);
void bind_training(pybind11::module_& module);

} // namespace vacform::python
