llm_library(llm_checkpoint
  SOURCES checkpoint.c
          config.c
          containers/safetensors.c
          encodings/floats.c
          encodings/int8.c
          encodings/rounding.c
          index.c
          keys.c
          layouts/huggingface.c
          piece.c
          store.c
  LINK llm_json llm_model)
