# Language levels, warnings, output folders and the optional CUDA Toolkit.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Folders with hot loops raise the level themselves.
if(TECC_QUICK_BUILD)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1")
else()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2")
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(TECC_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(TECC_FUZZ)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -gline-tables-only)
  add_link_options(${sanitizers} -fuse-ld=lld)
  # Unlike its gcc, conda's clang does not point programs at its C++ library.
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE CMAKE_BUILD_RPATH)
endif()
include_directories("${PROJECT_SOURCE_DIR}")

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  # In conda's layout, CMake picks a folder that has no ptxas.
  get_filename_component(CUDAToolkit_BIN_DIR "${CUDAToolkit_NVCC_EXECUTABLE}" REALPATH)
  get_filename_component(CUDAToolkit_BIN_DIR "${CUDAToolkit_BIN_DIR}" DIRECTORY)
else()
  message(STATUS "No CUDA Toolkit found: building a cpu-only compiler")
endif()

# Sets `variable` to the sources that match the patterns, and reconfigures when one is added.
macro(tecc_glob variable)
  file(GLOB_RECURSE ${variable} CONFIGURE_DEPENDS ${ARGN})
endmacro()
