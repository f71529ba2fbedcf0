// Checked views of NumPy arrays.
#pragma once

#include "vacform/error.hpp"
#include "vacform/predictor.hpp"

#include <limits>
#include <mutex>
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

namespace vacform::python {

namespace py = pybind11;

template <class T>
using Input = py::array_t<T, py::array::c_style | py::array::forcecast>;

/// Releases the GIL during a long call, and serialises access to one workspace.
class WorkspaceLock {
public:
    template <class Body>
    void run(const Body& body) {
        const py::gil_scoped_release release;
        const std::lock_guard lock(mutex_);
        body();
    }

private:
    std::mutex mutex_;
};

template <class T>
std::vector<T> to_vector(const Input<T>& array) {
    return {array.data(), array.data() + array.size()};
}

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
    return py::array_t<T>(values.size(), values.data());
}

inline std::string format_array_shape(const py::array& array) { return py::str(array.attr("shape")); }

inline std::int32_t validate_count(std::int64_t count) {
    constexpr std::int32_t limit = std::numeric_limits<std::int32_t>::max() / 2;
    if (count > limit) fail("there are ", count, " atoms, and the limit for one process is ", limit);
    return static_cast<std::int32_t>(count);
}

inline std::int32_t count_atoms(const Input<double>& positions) {
    if (positions.ndim() != 2 || positions.shape(1) != 3)
        fail("positions must have the shape (atoms, 3), not ", format_array_shape(positions));
    return validate_count(positions.shape(0));
}

inline void check_length(const py::array& array, const char* name, std::int32_t count) {
    if (array.ndim() != 1 || array.shape(0) != count)
        fail(name, " must have the shape (", count, ",), one for each position, not ", format_array_shape(array));
}

inline AtomView make_atom_view(const Input<double>& positions, const Input<std::int32_t>& species, std::int32_t owned) {
    const std::int32_t total = count_atoms(positions);
    check_length(species, "species", total);
    return {positions.data(), species.data(), owned, total};
}

inline std::array<double, 9> to_matrix(const Input<double>& array, const char* name) {
    if (array.ndim() != 2 || array.shape(0) != 3 || array.shape(1) != 3)
        fail(name, " must have the shape (3, 3), not ", format_array_shape(array));
    std::array<double, 9> values;
    std::copy_n(array.data(), 9, values.begin());
    return values;
}

inline Deformation to_deformation(const std::optional<Input<double>>& array) {
    return array ? Deformation(to_matrix(*array, "deformation")) : std::nullopt;
}

/// A structure that has no atoms yet.
inline Structure make_empty_structure(const Input<double>& cell, const Input<bool>& pbc) {
    if (pbc.size() != 1 && pbc.size() != 3)
        fail("pbc must be one or three booleans, not of shape ", format_array_shape(pbc));
    Structure structure;
    structure.cell = to_matrix(cell, "cell");
    for (int axis = 0; axis < 3; ++axis) structure.periodic[axis] = pbc.data()[axis % pbc.size()];
    return structure;
}

} // namespace vacform::python
