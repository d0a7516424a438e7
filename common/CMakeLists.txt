llm_library(llm_common
  SOURCES clock.c
          error.c
          file.c
          log.c
          sampling.c
  LINK Threads::Threads m)
