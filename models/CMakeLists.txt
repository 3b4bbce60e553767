add_executable(deploy deploy.c)
target_include_directories(deploy PRIVATE "${PROJECT_SOURCE_DIR}/runtime")
target_link_libraries(deploy PRIVATE m dl)
set_target_properties(deploy PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
