# Builds with tecc, and also on its own:
#   cmake -S models/plugins -B /tmp/plugins -DCMAKE_PREFIX_PATH=<tecc's build folder or prefix>
cmake_minimum_required(VERSION 3.19)
project(tecc_example_plugins LANGUAGES CXX)

if(NOT TARGET tecc::plugin)
  find_package(tecc 0.1 REQUIRED)
endif()

tecc_add_plugin(gemm_bias gemm_bias.cpp)
tecc_add_plugin(batched_matmul batched_matmul.cpp)
