cmake_minimum_required(VERSION 3.19)
project(frozen LANGUAGES C CXX)
find_package(tecc REQUIRED)

tecc_add_plugin(plugin plugin.cpp)
tecc_add_model(decoder decoder.onnxtxt
  TARGET cpu ARCH x86-64 x86-64-v2 INPUT_VALUES gain=2 STATE present=past LAST y:1)
add_executable(steps steps.c)
target_link_libraries(steps PRIVATE decoder)
