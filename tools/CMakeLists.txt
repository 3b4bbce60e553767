find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

tecc_glob(sources compile/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(tecc_pipeline STATIC ${sources})
target_link_libraries(tecc_pipeline PUBLIC tecc_codegen PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(tecc_pipeline tecc_runtime)

add_executable(tecc-compile compile/main.cpp)
target_link_libraries(tecc-compile PRIVATE tecc_pipeline tecc_frontend CLI11::CLI11)
target_compile_definitions(tecc-compile PRIVATE TECC_VERSION="${PROJECT_VERSION}")
