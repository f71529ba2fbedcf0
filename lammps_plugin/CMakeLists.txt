# The LAMMPS plugin. It links to neither LAMMPS nor MPI: the program that loads it supplies both.
include(FindLammps.cmake)

# LAMMPS loads vacformplugin.so, which checks compatibility and then loads vacformstyles.so from the same directory.
add_library(vacformplugin MODULE plugin.cpp)
add_library(vacformstyles MODULE
  check/cluster_energies.cpp
  check/pair_parameters.cpp
  check/recipe_potential.cpp
  check/simulation_check.cpp
  check/training_potential.cpp
  check/type_metadata.cpp
  common/quantity.cpp
  compute/back_ends.cpp
  compute/command_observer.cpp
  compute/compute_hooks.cpp
  compute/compute_vacform.cpp
  compute/ghosts.cpp
  compute/hosted_evaluator.cpp
  compute/options.cpp
  compute/site_conditions.cpp
  compute/stress.cpp
  fix/fix_vacform.cpp
  fix/site_sampling.cpp
  pair/packed_eam.cpp
  styles.cpp
)
set_property(SOURCE pair/packed_eam.cpp PROPERTY COMPILE_OPTIONS -fno-math-errno) # vectorises the square roots
add_dependencies(vacformplugin vacformstyles)
target_link_libraries(vacformstyles PRIVATE vacform_core)
target_include_directories(vacformstyles PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(vacformstyles PRIVATE "${PROJECT_SOURCE_DIR}/csrc/src") # for the JSON reader
target_compile_definitions(vacformstyles PRIVATE VACFORM_LAMMPS_RELEASE=${lammps_version})
target_compile_definitions(vacformplugin PRIVATE VACFORM_LAMMPS_VERSION="${lammps_version}"
                           VACFORM_STYLES_LIBRARY="$<TARGET_FILE_NAME:vacformstyles>")

string(TOUPPER "${LAMMPS_SIZES}" sizes)
foreach(library vacformplugin vacformstyles)
  set_target_properties(${library} PROPERTIES PREFIX "" SUFFIX ".so")
  target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS})
  target_include_directories(${library} SYSTEM PRIVATE ${lammps_include_directories})
  target_compile_definitions(${library} PRIVATE LAMMPS_${sizes} MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
  if(APPLE)
    target_link_options(${library} PRIVATE "LINKER:-undefined,dynamic_lookup")
  else()
    target_link_options(${library} PRIVATE "LINKER:-z,nodelete"
                        "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  endif()
endforeach()

# The plugin finds the bundled models from its own directory. An editable install leaves them in the source tree.
set(bundled "${PROJECT_SOURCE_DIR}/src/vacform/models")
if(SKBUILD_STATE STREQUAL "editable")
  set(models_directory "${bundled}")
else()
  set(models_directory "../models")
endif()
set_property(SOURCE compute/back_ends.cpp PROPERTY COMPILE_DEFINITIONS VACFORM_MODELS_DIRECTORY="${models_directory}")

install(TARGETS vacformplugin vacformstyles LIBRARY DESTINATION vacform/plugin COMPONENT plugin)
if(NOT SKBUILD)
  file(GLOB models CONFIGURE_DEPENDS "${bundled}/*.safetensors" "${bundled}/fingerprints.json")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/models")
  foreach(model IN LISTS models)
    configure_file("${model}" "${PROJECT_BINARY_DIR}/models" COPYONLY)
  endforeach()
  install(FILES ${models} DESTINATION vacform/models COMPONENT plugin)
endif()
