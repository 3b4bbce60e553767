tecc_glob(sources *.cpp)
if(CUDAToolkit_FOUND)
  list(FILTER sources EXCLUDE REGEX "/codegen/no_cuda.cpp$")
  # The toolkit is not linked: tecc-compile looks for it here when it needs it.
  set_source_files_properties(cuda/toolkit.cpp PROPERTIES
    INCLUDE_DIRECTORIES "${CUDAToolkit_INCLUDE_DIRS}"
    COMPILE_DEFINITIONS "TECC_TOOLKIT_ROOT=\"${CUDAToolkit_BIN_DIR}/..\"")
else()
  list(FILTER sources EXCLUDE REGEX "/codegen/cuda/")
endif()
set_source_files_properties(package/digest.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-isystem;${TECC_XXHASH_INCLUDE_DIR}")
add_library(tecc_codegen STATIC ${sources} ../runtime/cpu/cores.c)
target_link_libraries(tecc_codegen PUBLIC tecc_ir tecc_passes PRIVATE dl pthread)
