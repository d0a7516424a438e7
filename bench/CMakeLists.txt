set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
llm_program(bench-matmul SOURCES matmul.c LINK llm_cpu)
llm_program(bench-relay SOURCES relay.c LINK llm_link llmclient)
