llm_library(llm_checkpoint
  SOURCES checkpoint.c
          config.c
          containers/safetensors.c
          encodings/floats.c
          index.c
          keys.c
          layouts/huggingface.c
          store.c
  LINK llm_json llm_model)
