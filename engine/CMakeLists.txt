llm_library(llm_engine
  SOURCES advice.c
          blocks/attention.c
          blocks/block.c
          blocks/mlp.c
          budget.c
          chunk.c
          collectives.c
          footprint.c
          forward.c
          pages.c
          pass.c
          scheduler.c
          sequence.c
          step.c
          weights.c
  LINK llm_model)
