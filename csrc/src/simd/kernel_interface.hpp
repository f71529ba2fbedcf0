// Declarations shared by the kernels and their callers. Kernels are compiled once for each vector path, and take only
// plain data: a standard container instantiated in one could reach the linker in its AVX form, and be used by the
// entire program.
#pragma once

#include "math/layers.hpp"

#include <cstddef>

namespace vacform {

/// The number of atoms in a batch of the dense layers: a multiple of every tile's height.
constexpr int batch = 24;

/// A matrix or its transpose.
struct Strided {
    const float* values;
    std::ptrdiff_t row_stride, column_stride;
};

} // namespace vacform

/// Declares a symbol that is compiled once for each vector path. simd/vector_path.hpp selects among them.
#define VACFORM_IN_EACH_PATH(declaration)                                                                              \
    namespace vacform::portable {                                                                                      \
    declaration;                                                                                                       \
    }                                                                                                                  \
    namespace vacform::avx2 {                                                                                          \
    declaration;                                                                                                       \
    }                                                                                                                  \
    namespace vacform::avx512 {                                                                                        \
    declaration;                                                                                                       \
    }
