# With TECC_FUZZ these are libFuzzer programs. Otherwise they run once on each file that they get.
find_package(ONNX REQUIRED)

function(tecc_add_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(fuzz-${name} ${name}.cpp ${ARG_SOURCES})
  target_link_libraries(fuzz-${name} PRIVATE ${ARG_LIBRARIES})
  set_target_properties(fuzz-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
  if(TECC_FUZZ)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz-${name} PRIVATE fuzz_replay)
  endif()
endfunction()

add_library(fuzz_replay OBJECT replay.cpp)

tecc_add_fuzzer(importer SOURCES model_mutator.cpp
  LIBRARIES tecc_frontend ONNX::onnx_proto protobuf::libprotobuf)
tecc_add_fuzzer(ir_parser LIBRARIES tecc_ir)
tecc_add_fuzzer(npy LIBRARIES tecc_npy)

if(TECC_FUZZ)
  # Its branches say nothing about the importer.
  set_source_files_properties(model_mutator.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()
