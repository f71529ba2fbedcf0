// The conversions that the bindings of lattices and their models share.
#pragma once

#include "arrays.hpp"
#include "vacform/lattice.hpp"

namespace vacform::python {

inline std::vector<lattice::Offset> to_offsets(const Input<std::int32_t>& array) {
    if (array.ndim() != 2 || array.shape(1) != 3)
        fail("offsets must have the shape (count, 3), not ", format_array_shape(array));
    std::vector<lattice::Offset> offsets(array.shape(0));
    for (std::size_t i = 0; i < offsets.size(); ++i) std::copy_n(array.data(i), 3, offsets[i].begin());
    return offsets;
}

inline py::array_t<double> to_array(const lattice::Matrix& values) {
    return py::array_t<double>({3, 3}, values.data());
}

template <class T>
py::array_t<T> to_array(const std::vector<std::array<T, 3>>& rows) {
    return py::array_t<T>({rows.size(), std::size_t{3}}, reinterpret_cast<const T*>(rows.data()));
}

} // namespace vacform::python
