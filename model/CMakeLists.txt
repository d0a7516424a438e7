llm_library(llm_model SOURCES family.c model.c plan.c stream.c LINK llm_common)
