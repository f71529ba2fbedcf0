// Runtime dispatch among the vector paths. VACFORM_HAS_AVX is defined only for the core's own sources.
#pragma once

#include "vacform/device.hpp"

/// `avx512::name`, `avx2::name` or `portable::name`, according to `get_vector_path()`.
/// A single table of all kernels would link all of them into every library.
#ifdef VACFORM_HAS_AVX
#define VACFORM_SELECT_FOR_PATH(name)                                                                                  \
    (get_vector_path() == "avx512" ? avx512::name : get_vector_path() == "avx2" ? avx2::name : portable::name)
#else
#define VACFORM_SELECT_FOR_PATH(name) (get_vector_path(), portable::name) // the call rejects any other path
#endif
