llm_library(llm_families
  SOURCES bloom.c codegen.c family.c gpt2.c gpt_neox.c llama.c mistral.c options.c qwen2.c qwen3.c
  LINK llm_json llm_model)
