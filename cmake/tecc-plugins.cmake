# The target tecc::plugin and the function tecc_add_plugin, for the headers in tecc_INCLUDE_DIR.

if(NOT TARGET tecc::plugin)
  # A plugin links to nothing: tecc-compile has the symbols when it loads it.
  add_library(tecc::plugin INTERFACE IMPORTED GLOBAL)
  set_target_properties(tecc::plugin PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${tecc_INCLUDE_DIR}"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()

# tecc_add_plugin(name source...): builds name.so, for `tecc-compile --plugin`.
function(tecc_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE tecc::plugin)
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()
