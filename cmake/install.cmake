# The install rules. The programs find the rest from their own place, so the tree can be moved.

set(programs tecc-compile tecc-run)
if(TARGET tecc-sim)
  list(APPEND programs tecc-sim)
endif()
add_custom_target(tecc_programs)
add_dependencies(tecc_programs ${programs})

set(TECC_LINK_SYSROOT "" CACHE PATH "An older glibc for the programs to be linked against")
if(TECC_LINK_SYSROOT)
  foreach(binary ${programs} tecc_sim_driver)
    if(TARGET ${binary})
      target_sources(${binary} PRIVATE cmake/single_threaded.c)
      target_link_options(${binary} PRIVATE "--sysroot=${TECC_LINK_SYSROOT}" -pthread)
      target_link_libraries(${binary} PRIVATE ${CMAKE_DL_LIBS})
    endif()
  endforeach()
endif()

install(TARGETS ${programs} RUNTIME DESTINATION bin)
install(TARGETS tecc_runtime ARCHIVE DESTINATION lib/tecc)
install(DIRECTORY "${tecc_INCLUDE_DIR}/" DESTINATION include)
install(DIRECTORY "${PROJECT_BINARY_DIR}/lib/cmake" DESTINATION lib)
install(DIRECTORY "${PROJECT_BINARY_DIR}/share/tecc" DESTINATION share)
install(DIRECTORY docs DESTINATION share/doc/tecc)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/tecc)

# Libraries from anywhere but a conda environment are taken for the system's, and stay there.
get_filename_component(environment "${ONNX_DIR}/../../.." ABSOLUTE)
if(EXISTS "${environment}/conda-meta")
  install(CODE "
    set(programs ${programs})
    set(built [[${CMAKE_RUNTIME_OUTPUT_DIRECTORY}]])
    set(environment [[${environment}]])
    set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])
    set(CMAKE_STRIP [[${CMAKE_STRIP}]])")
  install(SCRIPT cmake/bundle.cmake)
endif()
