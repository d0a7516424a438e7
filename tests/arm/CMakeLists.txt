# system/test_arm.py builds this for Arm too, so it may use no library.
llm_program(answers SOURCES answers.c ${PROJECT_SOURCE_DIR}/checkpoint/encodings/rounding.c LINK llm_cpu llm_engine)
