llm_library(llm_coordinator
  SOURCES clients.c
          encoder.c
          fleet.c
          job.c
          listener.c
          metrics.c
          model.c
          prefixes.c
          router.c
          server.c
  LINK llm_proto llm_text)
llm_program(llm-coordinator SOURCES main.c LINK llm_coordinator)
install(TARGETS llm-coordinator)
