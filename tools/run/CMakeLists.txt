add_library(tecc_model_library STATIC library.cpp)
target_link_libraries(tecc_model_library PUBLIC ${CMAKE_DL_LIBS})
