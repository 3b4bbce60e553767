add_executable(deploy deploy.c)
target_include_directories(deploy PRIVATE "${PROJECT_SOURCE_DIR}/runtime")
target_link_libraries(deploy PRIVATE m dl)
set_target_properties(deploy PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_subdirectory(plugins)

if(CUDAToolkit_FOUND)
  find_package(dlpack REQUIRED)
  add_executable(call_batched_matmul call_batched_matmul.cpp)
  target_link_libraries(call_batched_matmul PRIVATE CUDA::cuda_driver dlpack::dlpack dl)
  # The path would be that of the toolkit's stub, which would hide the real driver.
  set_target_properties(call_batched_matmul PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" SKIP_BUILD_RPATH ON)
endif()
