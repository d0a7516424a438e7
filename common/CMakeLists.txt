llm_library(llm_common
  SOURCES clock.c
          dtype.c
          error.c
          file.c
          log.c
          model_folder.c
          sampling.c
  LINK Threads::Threads m)
