# The archive that the user's C compiler links into each model, and the sources beside it.

tecc_glob(sources *.c)
add_library(tecc_runtime STATIC ${sources})
set_target_properties(tecc_runtime PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/tecc"
  C_EXTENSIONS OFF
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION OFF)
target_link_libraries(tecc_runtime INTERFACE m pthread dl)

file(GLOB_RECURSE shipped CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.c *.h)
foreach(name ${shipped})
  set(copy "${PROJECT_BINARY_DIR}/share/tecc/runtime/${name}")
  add_custom_command(OUTPUT "${copy}" DEPENDS ${name}
    COMMAND ${CMAKE_COMMAND} -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${name}" "${copy}")
  list(APPEND copies "${copy}")
endforeach()
add_custom_target(tecc_runtime_sources DEPENDS ${copies})
add_dependencies(tecc_runtime tecc_runtime_sources)
