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
  SOURCES abi_test.cpp cpu_test.cpp lookup_call.cpp
  LIBRARIES tecc_model_library dlpack::dlpack)
target_compile_definitions(runtime_test PRIVATE "TECC_TEST_PROGRAMS=\"${programs}\"")
add_dependencies(runtime_test runtime_test_programs)
set_tests_properties(runtime_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-Cuda*")
