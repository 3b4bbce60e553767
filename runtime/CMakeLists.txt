# The archive that the user's C compiler links into each model, and the sources beside it.

tecc_glob(sources *.c)
list(FILTER sources EXCLUDE REGEX "/runtime/glibc/")
add_library(tecc_runtime STATIC ${sources})
set_target_properties(tecc_runtime PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/tecc"
  C_EXTENSIONS OFF
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION OFF)
target_link_libraries(tecc_runtime INTERFACE m pthread dl)

foreach(soname libm.so.6 libpthread.so.0 libdl.so.2)
  string(REGEX REPLACE "[.].*" "" name ${soname})
  add_library(tecc_stub_${name} MODULE glibc/stubs.c)
  target_compile_definitions(tecc_stub_${name} PRIVATE TECC_STUB_${name})
  target_compile_options(tecc_stub_${name} PRIVATE -fno-builtin -fno-sanitize=all)
  target_link_options(tecc_stub_${name} PRIVATE -nostdlib "LINKER:-soname,${soname}"
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/glibc/${CMAKE_SYSTEM_PROCESSOR}.map")
  set_target_properties(tecc_stub_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/tecc/glibc")
  add_dependencies(tecc_runtime tecc_stub_${name})
  install(TARGETS tecc_stub_${name} LIBRARY DESTINATION lib/tecc/glibc)
endforeach()

file(GLOB_RECURSE shipped CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.c *.h *.map)
foreach(name ${shipped})
  set(copy "${PROJECT_BINARY_DIR}/share/tecc/runtime/${name}")
  add_custom_command(OUTPUT "${copy}" DEPENDS ${name}
    COMMAND ${CMAKE_COMMAND} -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${name}" "${copy}")
  list(APPEND copies "${copy}")
endforeach()
add_custom_target(tecc_runtime_sources DEPENDS ${copies})
add_dependencies(tecc_runtime tecc_runtime_sources)

# Shipped with them, since an emitted project builds with only a C compiler.
find_path(TECC_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
configure_file("${TECC_XXHASH_INCLUDE_DIR}/xxhash.h"
  "${PROJECT_BINARY_DIR}/share/tecc/runtime/third_party/xxhash.h" COPYONLY)
set_source_files_properties(digest.c PROPERTIES
  COMPILE_OPTIONS "-isystem;${PROJECT_BINARY_DIR}/share/tecc")
