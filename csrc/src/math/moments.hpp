#pragma once

#include "math/scalar.hpp"

namespace vacform {

/// Sums over neighbours of a radial function times the real spherical harmonics up to l = 2.
/// They are accumulated as Cartesian moments, which take fewer operations per neighbour, and converted at the end.
template <class T>
struct Moments {
    static constexpr int components = 9;

    T sum = 0.0f, x = 0.0f, y = 0.0f, z = 0.0f, xx = 0.0f, yy = 0.0f, xy = 0.0f, yz = 0.0f, xz = 0.0f;

    /// `odd` is the radial function of l = 1, and `even` that of l = 0 and 2.
    VACFORM_SHARED void add(const T& odd, const T& even, const Vector3<T>& u) {
        x += odd * u.x;
        y += odd * u.y;
        z += odd * u.z;
        sum += even;
        const T along_x = even * u.x;
        xx += along_x * u.x;
        xy += along_x * u.y;
        xz += along_x * u.z;
        const T along_y = even * u.y;
        yy += along_y * u.y;
        yz += along_y * u.z;
    }

    VACFORM_SHARED void add(const T& radial, const Vector3<T>& u) { add(radial, radial, u); }

    /// The sums for 1; x, y, z; √3 xy, √3 yz, √3 xz, (√3/2)(x² - y²), (3z² - 1)/2.
    VACFORM_SHARED void compute_harmonics(T (&out)[components]) const {
        constexpr float root3 = 1.7320508075688772f;
        out[0] = sum;
        out[1] = x;
        out[2] = y;
        out[3] = z;
        out[4] = xy * root3;
        out[5] = yz * root3;
        out[6] = xz * root3;
        out[7] = (xx - yy) * (root3 / 2);
        out[8] = sum - (xx + yy) * 1.5f;
    }
};

/// The seven real harmonics of l = 3 in the direction `u`, scaled so that their squares sum to 1.
template <class T>
VACFORM_SHARED void compute_octupole_harmonics(const Vector3<T>& u, T (&out)[7]) {
    constexpr float root_5_8 = 0.790569415f, root_3_8 = 0.612372436f, root15 = 3.872983346f;
    const T xx = u.x * u.x, yy = u.y * u.y, zz = u.z * u.z, tilt = (zz * 5.0f - 1.0f) * root_3_8;
    out[0] = u.y * (xx * 3.0f - yy) * root_5_8;
    out[1] = u.x * (xx - yy * 3.0f) * root_5_8;
    out[2] = u.x * u.y * u.z * root15;
    out[3] = u.z * (xx - yy) * (root15 / 2);
    out[4] = u.y * tilt;
    out[5] = u.x * tilt;
    out[6] = u.z * (zz * 2.5f - 1.5f);
}

/// As `Moments`, for l = 3.
template <class T>
struct Octupoles {
    T sums[7] = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};

    VACFORM_SHARED void add(const T& radial, const Vector3<T>& u) {
        T y[7];
        compute_octupole_harmonics(u, y);
        VACFORM_UNROLL for (int m = 0; m < 7; ++m) sums[m] += radial * y[m];
    }

    VACFORM_SHARED T compute_squared_norm() const {
        T total = 0.0f;
        VACFORM_UNROLL for (int m = 0; m < 7; ++m) total += sums[m] * sums[m];
        return total;
    }
};

} // namespace vacform
