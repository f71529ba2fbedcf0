find_package(Threads REQUIRED)

add_library(vacform_settings INTERFACE)
target_include_directories(vacform_settings INTERFACE include src)
target_compile_options(vacform_settings INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-psabi -fno-math-errno -ffp-contract=fast>)

add_library(vacform_core STATIC
  src/barriers/evaluator.cpp
  src/barriers/geometry.cpp
  src/barriers/network.cpp
  src/geometry/bins.cpp
  src/geometry/images.cpp
  src/geometry/limits.cpp
  src/geometry/slabs.cpp
  src/io/json.cpp
  src/io/metadata.cpp
  src/io/model_file.cpp
  src/io/packing.cpp
  src/io/resolve.cpp
  src/kmc/formation.cpp
  src/kmc/state.cpp
  src/kmc/trajectory.cpp
  src/lattice/grid.cpp
  src/lattice/mapping.cpp
  src/lattice_energy/decoration.cpp
  src/lattice_energy/local_model.cpp
  src/loading/load.cpp
  src/simd/scratch.cpp
  src/simd/vector_path.cpp
  src/support/buffer.cpp
  src/support/thread_pool.cpp
  src/vacancy/backends.cpp
  src/vacancy/cpu/domain.cpp
  src/vacancy/cpu/evaluators.cpp
  src/vacancy/cpu/features.cpp
  src/vacancy/cpu/kernel_context.cpp
  src/vacancy/cpu/local_pressure.cpp
  src/vacancy/cpu/predictor.cpp
  src/vacancy/domain_limits.cpp
  src/vacancy/feature_plan.cpp
  src/vacancy/networks.cpp
  src/vacancy/reservoir.cpp
  src/vacancy/site_predictor.cpp
  src/vacancy/training/bond_batch.cpp
)
target_include_directories(vacform_core PUBLIC include)
target_link_libraries(vacform_core PUBLIC Threads::Threads PRIVATE vacform_settings)

# Compiles the CPU kernels into the namespace vacform::<name>, with the compiler flags that follow the name.
function(vacform_add_vector_path name)
  add_library(vacform_${name} OBJECT
    src/barriers/kernel.cpp
    src/lattice_energy/kernel.cpp
    src/vacancy/cpu/kernels.cpp
    src/vacancy/training/encoder.cpp
    src/vacancy/training/kernels.cpp
  )
  target_link_libraries(vacform_${name} PRIVATE vacform_settings)
  target_compile_definitions(vacform_${name} PRIVATE VACFORM_PATH=${name})
  target_compile_options(vacform_${name} PRIVATE ${ARGN})
  target_sources(vacform_core PRIVATE $<TARGET_OBJECTS:vacform_${name}>)
endfunction()

vacform_add_vector_path(portable)
option(VACFORM_AVX "Build the vector paths avx2 and avx512 on x86-64" ON)
if(VACFORM_AVX AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  vacform_add_vector_path(avx2 -mavx2 -mfma -mpopcnt)
  vacform_add_vector_path(avx512 -mavx512f -mavx512vl -mfma -mpopcnt)
  target_compile_definitions(vacform_core PRIVATE VACFORM_HAS_AVX)
endif()

option(VACFORM_EMULATED_GPU "Build the device 'emulated', which runs the GPU kernels on the CPU, for tests" OFF)
if(VACFORM_EMULATED_GPU)
  target_sources(vacform_core PRIVATE src/vacancy/gpu/emulated.cpp)
  set_property(SOURCE src/vacancy/gpu/emulated.cpp APPEND PROPERTY COMPILE_OPTIONS -O1) # for compile time
  set_property(SOURCE src/vacancy/backends.cpp APPEND PROPERTY COMPILE_DEFINITIONS VACFORM_HAS_EMULATED_GPU)
endif()
include(gpu.cmake)
add_subdirectory(c_api)

if(SKBUILD)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS
    python/barriers.cpp
    python/kmc.cpp
    python/lattice.cpp
    python/lattice_energy.cpp
    python/module.cpp
    python/text.cpp
    python/training.cpp
  )
  target_link_libraries(_core PRIVATE vacform_core vacform_settings)
  # The bindings do little arithmetic, and optimising them further would slow the install.
  target_compile_options(_core PRIVATE -O1)
  set_source_files_properties(python/text.cpp PROPERTIES COMPILE_OPTIONS -O2)
  install(TARGETS _core DESTINATION vacform)
endif()
