llm_library(llm_model SOURCES family.c model.c parts.c plan.c precision.c stream.c traits.c LINK llm_common)
