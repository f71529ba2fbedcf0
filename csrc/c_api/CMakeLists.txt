# The C library, and the package by which other projects find it. All goes under vacform/, in a wheel or any prefix.
include(CMakePackageConfigHelpers)

add_library(vacform SHARED vacform.cpp)
target_link_libraries(vacform PRIVATE vacform_core vacform_settings ${CMAKE_DL_LIBS})
target_include_directories(vacform PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
if(NOT APPLE)
  target_link_options(vacform PRIVATE "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

# The library finds the bundled models relative to itself. An editable install leaves them in the source tree.
set(bundled_models "${PROJECT_SOURCE_DIR}/src/vacform/models")
set(models_directory "../models")
if(SKBUILD_STATE STREQUAL "editable")
  set(models_directory "${bundled_models}")
elseif(NOT SKBUILD)
  install(DIRECTORY "${bundled_models}" DESTINATION vacform)
endif()
target_compile_definitions(vacform PRIVATE VACFORM_MODELS_DIRECTORY="${models_directory}"
                                           VACFORM_VERSION="${PROJECT_VERSION}")

install(TARGETS vacform EXPORT vacform LIBRARY DESTINATION vacform/lib INCLUDES DESTINATION vacform/include)
install(FILES vacform.h DESTINATION vacform/include)
install(EXPORT vacform NAMESPACE vacform:: FILE vacformConfig.cmake DESTINATION vacform/lib/cmake/vacform)
write_basic_package_version_file(vacformConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/vacformConfigVersion.cmake" DESTINATION vacform/lib/cmake/vacform)
