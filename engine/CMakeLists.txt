llm_library(llm_engine
  SOURCES advice.c
          blocks/attention.c
          blocks/block.c
          blocks/experts.c
          blocks/mlp.c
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
          step.c
          weights.c
          window.c
  LINK llm_model)
