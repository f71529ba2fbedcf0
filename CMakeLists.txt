cmake_minimum_required(VERSION 3.21)

set(version_source "${CMAKE_CURRENT_SOURCE_DIR}/src/vacform/__init__.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${version_source}")
file(STRINGS "${version_source}" version_line REGEX "^__version__ = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(vacform VERSION ${version} LANGUAGES CXX)

option(VACFORM_LAMMPS "Build the LAMMPS plugin" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# pip sets SKBUILD. Plain CMake builds the core and the plugin without Python.
if(SKBUILD)
  find_package(Python 3.15 REQUIRED COMPONENTS Interpreter Development.Module)
endif()

add_subdirectory(csrc)

if(VACFORM_LAMMPS)
  add_subdirectory(lammps_plugin)
endif()
