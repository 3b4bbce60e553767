tecc_glob(sources *.cpp)
tecc_add_gtest(ir_test SOURCES ${sources} LIBRARIES tecc_ir)
