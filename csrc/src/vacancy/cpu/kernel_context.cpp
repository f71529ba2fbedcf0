#include "vacancy/cpu/kernel_context.hpp"

#include "simd/vector_path.hpp"

namespace vacform {

const Kernels& select_kernels() { return VACFORM_SELECT_FOR_PATH(kernels); }

} // namespace vacform
