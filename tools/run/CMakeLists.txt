find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(tecc_model_library STATIC library.cpp)
target_link_libraries(tecc_model_library PUBLIC tecc_ir ${CMAKE_DL_LIBS})

add_executable(tecc-run
  abi_tensor.cpp ceilings.cpp command.cpp compare.cpp main.cpp npy.cpp profile.cpp
  runner.cpp tensors.cpp)
target_compile_definitions(tecc-run PRIVATE "TECC_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(tecc-run PRIVATE
  tecc_model_library tecc_frontend CLI11::CLI11 nlohmann_json::nlohmann_json pthread)
set_source_files_properties(ceilings.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
# Optimising the option parser would take longer than everything else here.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
