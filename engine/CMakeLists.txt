llm_library(llm_engine SOURCES advice.c budget.c forward.c pages.c scheduler.c sequence.c step.c weights.c LINK llm_model)
