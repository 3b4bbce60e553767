# For find_package(tecc). It finds the rest from its own place, so the tree can be moved.

get_filename_component(tecc_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(tecc_INCLUDE_DIR "${tecc_PREFIX}/include")
include("${CMAKE_CURRENT_LIST_DIR}/tecc-plugins.cmake")

if(NOT TARGET tecc::compile)
  add_executable(tecc::compile IMPORTED GLOBAL)
  set_target_properties(tecc::compile PROPERTIES IMPORTED_LOCATION "${tecc_PREFIX}/bin/tecc-compile")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/tecc-models.cmake")
