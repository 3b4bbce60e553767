tecc_glob(sources *.cpp)
add_library(tecc_passes STATIC ${sources})
target_link_libraries(tecc_passes PUBLIC tecc_ir)
