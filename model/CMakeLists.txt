llm_library(llm_model SOURCES family.c model.c plan.c LINK llm_common)
