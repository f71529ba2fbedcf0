#include "simd/vector_path.hpp"

#include "vacform/error.hpp"

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace vacform {

std::string get_vector_path() {
    std::vector<std::string> paths{"portable"};
#ifdef VACFORM_HAS_AVX
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        paths.push_back("avx2");
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl")) paths.push_back("avx512");
    }
#endif
    const char* requested = std::getenv("VACFORM_VECTOR_PATH");
    if (!requested || !*requested) return paths.back();
    if (std::count(paths.begin(), paths.end(), requested)) return requested;
    fail("VACFORM_VECTOR_PATH is '", requested, "', but this processor runs only: ", join_items(paths));
}

} // namespace vacform
