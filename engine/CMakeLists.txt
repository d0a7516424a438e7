llm_library(llm_engine
  SOURCES advice.c
          blocks/attention.c
          blocks/block.c
          blocks/compressed_attention.c
          blocks/experts.c
          blocks/latent_attention.c
          blocks/latents.c
          blocks/mlp.c
          blocks/recurrent.c
          budget.c
          chunk.c
          collectives.c
          footprint.c
          forward.c
          layer_pass.c
          pages.c
          pass.c
          scheduler.c
          sequence.c
          slots.c
          step.c
          streams.c
          weights.c
          window.c
  LINK llm_model)
