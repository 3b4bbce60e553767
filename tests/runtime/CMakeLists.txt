# The runtime is tested through small hand-written programs, each linked into a library of its own.

set(programs "${PROJECT_BINARY_DIR}/tests/programs")
add_custom_target(runtime_test_programs)

function(add_test_program program target)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEFINITIONS" ${ARGN})
  set(name ${program}_${target})
  add_library(${name} MODULE programs/${program}.c programs/heap_probe.c ${ARG_SOURCES})
  target_compile_definitions(${name} PRIVATE ${ARG_DEFINITIONS})
  target_link_libraries(${name} PRIVATE tecc_runtime)
  target_link_options(${name} PRIVATE
    "LINKER:--no-undefined,--wrap=malloc,--wrap=calloc,--wrap=realloc"
    "LINKER:--wrap=posix_memalign,--wrap=free")
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${programs}" C_VISIBILITY_PRESET hidden)
  add_dependencies(runtime_test_programs ${name})
endfunction()

add_test_program(lookup cpu SOURCES programs/cpu_launch.c)
add_test_program(positives cpu SOURCES programs/cpu_launch.c)
add_test_program(lookup future_cpu SOURCES programs/cpu_launch.c
  DEFINITIONS "TEST_CPU_FEATURES=\"sse2,avx2,avx512vl,avx512fp16,avx1024\"")

find_package(dlpack REQUIRED)
tecc_add_gtest(runtime_test
  SOURCES abi_test.cpp cores_test.cpp cpu_test.cpp lookup_call.cpp ../../runtime/cpu/cores.c
  LIBRARIES tecc_model_library dlpack::dlpack)
target_compile_definitions(runtime_test PRIVATE "TECC_TEST_PROGRAMS=\"${programs}\"")
add_dependencies(runtime_test runtime_test_programs)
# test_cuda.py runs the rest, under tecc-sim.
set_tests_properties(runtime_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-Cuda*")

add_executable(runtime_stress callers/stress.c)
target_link_libraries(runtime_stress PRIVATE m pthread dl)
set_target_properties(runtime_stress PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")

# The Python tests link this one with each model; it is compiled here for the linter.
add_library(runtime_every_call OBJECT callers/every_call.c)

if(NOT CUDAToolkit_FOUND)
  return()
endif()

target_sources(runtime_test PRIVATE cuda_test.cpp)
target_link_libraries(runtime_test PRIVATE CUDA::toolkit)

add_executable(driver_declarations_test driver_declarations_test.c)
target_link_libraries(driver_declarations_test PRIVATE CUDA::toolkit dl)
set_target_properties(driver_declarations_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
find_library(TECC_CUDA_STUB cuda
  PATHS "${CUDAToolkit_LIBRARY_DIR}" "${CUDAToolkit_TARGET_DIR}/lib"
  PATH_SUFFIXES stubs NO_DEFAULT_PATH REQUIRED)
add_test(NAME driver_declarations_test COMMAND driver_declarations_test "${TECC_CUDA_STUB}")

if(TECC_CUBLAS_HEADER)
  add_library(cublas_declarations_test OBJECT cublas_declarations_test.c)
  target_link_libraries(cublas_declarations_test PRIVATE CUDA::toolkit)
endif()

set(images kernels.ptx kernels_80.cubin kernels_90.cubin)
add_custom_command(OUTPUT ${images}
  COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -ccbin "${CMAKE_CXX_COMPILER}" -ptx -arch=compute_80
          -allow-unsupported-compiler --fmad=false -I "${PROJECT_SOURCE_DIR}"
          "${CMAKE_CURRENT_SOURCE_DIR}/programs/kernels.cu" -o kernels.ptx
  COMMAND "${CUDAToolkit_BIN_DIR}/ptxas" -arch=sm_80 kernels.ptx -o kernels_80.cubin
  COMMAND "${CUDAToolkit_BIN_DIR}/ptxas" -arch=sm_90 kernels.ptx -o kernels_90.cubin
  DEPENDS programs/kernels.cu programs/kernels.h)
add_custom_target(runtime_test_images DEPENDS ${images})
list(TRANSFORM images PREPEND "${CMAKE_CURRENT_BINARY_DIR}/")
set_source_files_properties(programs/cuda_launch.c PROPERTIES OBJECT_DEPENDS "${images}")

math(EXPR cuda_version "1000 * ${CUDAToolkit_VERSION_MAJOR} + 10 * ${CUDAToolkit_VERSION_MINOR}")
foreach(program lookup positives)
  add_test_program(${program} cuda SOURCES programs/cuda_launch.c DEFINITIONS
    TEST_CUDA TEST_CUDA_VERSION=${cuda_version} "TEST_IMAGES=\"${CMAKE_CURRENT_BINARY_DIR}\"")
  add_dependencies(${program}_cuda runtime_test_images)
endforeach()
