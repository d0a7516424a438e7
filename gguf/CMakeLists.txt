llm_library(llm_gguf SOURCES find.c header.c values.c LINK llm_common)
