tecc_glob(sources *_test.cpp)
tecc_add_gtest(passes_test SOURCES ${sources} LIBRARIES tecc_passes)
