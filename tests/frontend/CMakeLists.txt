# Runs a model in the reference evaluator, for the Python tests.
add_executable(tecc-evaluate evaluate_main.cpp)
target_link_libraries(tecc-evaluate PRIVATE tecc_frontend)
set_target_properties(tecc-evaluate PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")

tecc_add_gtest(frontend_test SOURCES import_test.cpp ops_table_test.cpp LIBRARIES tecc_frontend)
target_compile_definitions(frontend_test PRIVATE OPS_PAGE="${PROJECT_SOURCE_DIR}/docs/ops.md")
