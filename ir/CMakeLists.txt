find_package(dlpack REQUIRED)

tecc_glob(sources *.cpp)
add_library(tecc_ir STATIC ${sources})
target_include_directories(tecc_ir PUBLIC include)
target_link_libraries(tecc_ir PRIVATE dlpack::dlpack)
# Constant folding and weight packing run through the evaluator's inner loops.
set_source_files_properties(eval/batch_evaluator.cpp eval/weights.cpp expr/scalar.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
