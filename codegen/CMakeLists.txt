tecc_glob(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "/codegen/cuda/")
add_library(tecc_codegen STATIC ${sources})
target_link_libraries(tecc_codegen PUBLIC tecc_ir tecc_passes)
