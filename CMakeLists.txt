cmake_minimum_required(VERSION 3.25)
project(tecc VERSION 0.1.0 LANGUAGES C CXX)

option(TECC_BUILD_TESTS "Build the tests" ON)
option(TECC_QUICK_BUILD "Optimise the compiler less, so that it builds sooner" OFF)
option(TECC_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)
option(TECC_FUZZ "Instrument everything for libFuzzer, which needs clang" OFF)

include(cmake/settings.cmake)
include(cmake/package.cmake)

if(TECC_BUILD_TESTS)
  enable_testing()
  include(cmake/testing.cmake)
endif()

foreach(folder ir frontend passes runtime codegen tools tools/run tools/sim models tests)
  if(EXISTS "${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt")
    add_subdirectory(${folder})
  endif()
endforeach()

include(cmake/install.cmake)
