# Sets lammps_include_directories and lammps_version (such as 20250722), from LAMMPS_SOURCE_DIR or else from PyPI's wheels.
set(LAMMPS_SOURCE_DIR "" CACHE PATH "The directory that holds lammps.h; empty for the LAMMPS that pip installed")
set(LAMMPS_VERSION "" CACHE STRING "The release as a number, such as 20250722, if that directory has no version.h")
set(LAMMPS_SIZES smallbig CACHE STRING "As in LAMMPS's own build: smallbig or bigbig")
option(BUILD_MPI "As in LAMMPS's own build: OFF if it was built without MPI" ON)
set(MPI_INCLUDE_DIR "" CACHE PATH "The directory that holds the mpi.h of LAMMPS's MPI; empty to search for one")

if(NOT LAMMPS_SOURCE_DIR)
  if(NOT Python_EXECUTABLE)
    find_package(Python COMPONENTS Interpreter)
  endif()
  # The wheel's own CMake files hold the paths of the machine that built it, so ask pip's records.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c [[
from importlib import metadata
for package, header in ("lammps", "lammps.h"), ("mpich", "mpi.h"):
    print(next(file for file in metadata.files(package) if file.name == header).locate().resolve().parent, end=";")
print("{}{:0>2}{:0>2}".format(*metadata.version("lammps").split(".")), end="")
]]
    OUTPUT_VARIABLE lammps_include_directories RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "The plugin needs LAMMPS's headers. Pass -DLAMMPS_SOURCE_DIR=/path/to/lammps/src, or "
                        "install 'lammps[mpi]' with pip, or build without the plugin: -DVACFORM_LAMMPS=OFF.")
  endif()
  list(POP_BACK lammps_include_directories lammps_version)
  return()
endif()

if(NOT EXISTS "${LAMMPS_SOURCE_DIR}/lammps.h")
  message(FATAL_ERROR "LAMMPS_SOURCE_DIR must be the directory that holds lammps.h; ${LAMMPS_SOURCE_DIR} does not.")
endif()

if(MPI_INCLUDE_DIR)
  set(lammps_include_directories "${LAMMPS_SOURCE_DIR}" "${MPI_INCLUDE_DIR}")
elseif(BUILD_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  set(lammps_include_directories "${LAMMPS_SOURCE_DIR}" ${MPI_CXX_INCLUDE_DIRS})
else()
  set(lammps_include_directories "${LAMMPS_SOURCE_DIR}" "${LAMMPS_SOURCE_DIR}/STUBS")
endif()

if(LAMMPS_VERSION)
  set(lammps_version "${LAMMPS_VERSION}")
elseif(EXISTS "${LAMMPS_SOURCE_DIR}/version.h")
  file(READ "${LAMMPS_SOURCE_DIR}/version.h" header)
  string(REGEX MATCH "LAMMPS_VERSION \"([0-9]+) ([A-Za-z][a-z][a-z])[a-z]* ([0-9]+)" date "${header}")
  string(FIND "___JanFebMarAprMayJunJulAugSepOctNovDec" "${CMAKE_MATCH_2}" month)
  math(EXPR lammps_version "${CMAKE_MATCH_3} * 10000 + ${month} / 3 * 100 + ${CMAKE_MATCH_1}")
else()
  message(FATAL_ERROR "${LAMMPS_SOURCE_DIR} has no version.h: give the release, such as -DLAMMPS_VERSION=20250722.")
endif()
