# The site install: see docs/cluster.md.
cmake_minimum_required(VERSION 3.20)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(hpcreader VERSION ${version} LANGUAGES C)

set(HPCREADER_EXTRAS "video,filters" CACHE STRING "Optional parts to install")
set(HPCREADER_PIP_FLAGS "" CACHE STRING "More arguments for pip install, such as --no-index --find-links=DIR")
set(HPCREADER_MODULES "" CACHE STRING "Modules that the modulefile loads, such as the site's MPI and Python")
set(HPCREADER_TESTS "${PROJECT_SOURCE_DIR}/tests" CACHE PATH "The file or folder whose MPI tests CTest runs")
option(BUILD_TESTING "Also install what the tests need, and register them" ON)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
find_package(MPI REQUIRED COMPONENTS C)

set(environment "libexec/hpcreader")
set(extras "${HPCREADER_EXTRAS}")
if(BUILD_TESTING)
  string(APPEND extras ",test")
endif()
# A compiler that brings MPI with it, as Cray's does, names no library.
string(REPLACE ";" ":" libraries "${MPI_C_LIBRARIES}")

install(CODE "
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python3_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/cmake/install.py]]
    \"\${CMAKE_INSTALL_PREFIX}/${environment}\" [[--extras=${extras}]] [[--pip-flags=${HPCREADER_PIP_FLAGS}]]
    [[--mpicc=${MPI_C_COMPILER}]] [[--libraries=${libraries}]])")
install(DIRECTORY docs jobs sample_lists DESTINATION share/hpcreader USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
configure_file(cmake/modulefile.in modulefile @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/modulefile" DESTINATION share/modulefiles/hpcreader RENAME ${PROJECT_VERSION})

if(BUILD_TESTING) # of the installed copy, so install first
  enable_testing()
  set(python "${CMAKE_INSTALL_PREFIX}/${environment}/bin/python")
  separate_arguments(flags UNIX_COMMAND "${MPIEXEC_PREFLAGS}")
  list(JOIN flags " " flags_text)
  add_test(NAME doctor COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} 2 ${flags} "${python}" -m hpcreader doctor)
  set_tests_properties(doctor PROPERTIES PASS_REGULAR_EXPRESSION "\nranks +2\n.*devices by rank: c" TIMEOUT 300)
  add_test(NAME mpi_tests COMMAND "${python}" -m pytest -m mpi -p no:cacheprovider "${HPCREADER_TESTS}"
    "--ignore=${PROJECT_SOURCE_DIR}/tests/site/test_cmake.py")
  set_tests_properties(mpi_tests PROPERTIES TIMEOUT 7200
    ENVIRONMENT "HPCREADER_MPIEXEC=${MPIEXEC_EXECUTABLE};HPCREADER_MPIEXEC_FLAGS=${flags_text}")
endif()
