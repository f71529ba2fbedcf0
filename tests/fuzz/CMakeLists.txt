# `make fuzz` builds this with clang.
cmake_minimum_required(VERSION 3.21)
project(vacform_fuzz VERSION 0 LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS "-O1 -g1 ${SANITIZE}")

add_subdirectory(../../csrc core EXCLUDE_FROM_ALL)

# Only the code that reads a model guides the fuzzer. Tracing the kernels would make each run many times slower.
get_target_property(sources vacform_core SOURCES)
list(FILTER sources EXCLUDE REGEX "^\\$|^src/(simd|support|vacancy/cpu)/")
list(TRANSFORM sources PREPEND "${PROJECT_SOURCE_DIR}/../../csrc/" REGEX "^src/")
set_property(SOURCE ${sources} TARGET_DIRECTORY vacform_core APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

# With sanitizers, optimising these takes minutes.
target_compile_options(vacform_portable PRIVATE -O0)
if(TARGET vacform_avx2)
  target_compile_options(vacform_avx2 PRIVATE -O0)
  target_compile_options(vacform_avx512 PRIVATE -O0)
endif()

add_executable(fuzz_models fuzz_models.cpp)
target_link_libraries(fuzz_models PRIVATE vacform_core vacform_settings -fsanitize=fuzzer)
