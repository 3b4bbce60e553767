# Runs a model in the reference evaluator, for the Python tests.
add_executable(tecc-evaluate evaluate_main.cpp)
target_link_libraries(tecc-evaluate PRIVATE tecc_frontend)
set_target_properties(tecc-evaluate PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
