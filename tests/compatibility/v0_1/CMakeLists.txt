cmake_minimum_required(VERSION 3.19)
project(frozen LANGUAGES C CXX)
find_package(tecc 0.1 REQUIRED)

tecc_add_plugin(plugin plugin.cpp)
tecc_add_model(custom custom.onnxtxt
  TARGET cpu PRECISION fp32 ARCH native PLUGINS plugin DEPENDS CMakeLists.txt
  OPTIONS --report "${PROJECT_BINARY_DIR}/report.json")
add_custom_target(copy ALL
  COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:custom::library> custom.so)
add_dependencies(copy custom)
