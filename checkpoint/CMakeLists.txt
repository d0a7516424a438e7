llm_library(llm_checkpoint
  SOURCES checkpoint.c
          config.c
          containers/safetensors.c
          encodings/floats.c
          fields.c
          index.c
          layouts/huggingface.c
          store.c
  LINK llm_json llm_model)
