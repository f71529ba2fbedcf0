// Row vectors and 3 x 3 matrices, in double precision.
#pragma once

#include "geometry/vectors.hpp"
#include "vacform/lattice.hpp"

namespace vacform::lattice {

using vectors::inner, vectors::norm, vectors::get_row, vectors::operator+, vectors::operator-, vectors::operator*;

inline Vector round_to_integers(const Vector& a) { return {std::rint(a[0]), std::rint(a[1]), std::rint(a[2])}; }

inline Vector cross(const Vector& a, const Vector& b) {
    return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

inline Vector get_row(const Matrix& m, std::size_t i) { return get_row(m.data(), i); }
inline Vector to_vector(const Offset& a) { return {double(a[0]), double(a[1]), double(a[2])}; }

inline Matrix make_matrix(const Vector& a, const Vector& b, const Vector& c) {
    return {a[0], a[1], a[2], b[0], b[1], b[2], c[0], c[1], c[2]};
}

inline Vector operator*(const Vector& v, const Matrix& m) {
    return get_row(m, 0) * v[0] + get_row(m, 1) * v[1] + get_row(m, 2) * v[2];
}

inline Matrix operator*(const Matrix& a, const Matrix& b) {
    return make_matrix(get_row(a, 0) * b, get_row(a, 1) * b, get_row(a, 2) * b);
}

inline Matrix operator*(const Matrix& m, double s) {
    return make_matrix(get_row(m, 0) * s, get_row(m, 1) * s, get_row(m, 2) * s);
}
inline Matrix round_to_integers(const Matrix& m) {
    return make_matrix(round_to_integers(get_row(m, 0)), round_to_integers(get_row(m, 1)),
                       round_to_integers(get_row(m, 2)));
}
inline Matrix transpose(const Matrix& m) { return {m[0], m[3], m[6], m[1], m[4], m[7], m[2], m[5], m[8]}; }
inline double trace(const Matrix& m) { return m[0] + m[4] + m[8]; }
inline double determinant(const Matrix& m) { return inner(get_row(m, 0), cross(get_row(m, 1), get_row(m, 2))); }

inline Matrix invert(const Matrix& m) {
    const Vector a = get_row(m, 0), b = get_row(m, 1), c = get_row(m, 2);
    return transpose(make_matrix(cross(b, c), cross(c, a), cross(a, b))) * (1 / determinant(m));
}

/// Adds the outer product of `a` and `b` to `sum`.
inline void add_outer(Matrix& sum, const Vector& a, const Vector& b) {
    for (int i = 0; i < 9; ++i) sum[i] += a[i / 3] * b[i % 3];
}

/// The primitive vectors, as offsets.
inline Matrix get_primitive_vectors(Kind kind) {
    return kind == Kind::fcc ? Matrix{0, 1, 1, 1, 0, 1, 1, 1, 0} : Matrix{-1, 1, 1, 1, -1, 1, 1, 1, -1};
}

} // namespace vacform::lattice
