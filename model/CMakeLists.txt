llm_library(llm_model SOURCES balance.c layer.c model.c parts.c plan.c precision.c rope.c shard.c stream.c traits.c LINK llm_common)
