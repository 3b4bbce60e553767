find_package(ONNX REQUIRED)
find_package(dlpack REQUIRED)

tecc_glob(sources *.cpp)
add_library(tecc_frontend STATIC ${sources})
target_link_libraries(tecc_frontend PUBLIC tecc_ir
                      PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf dlpack::dlpack)
