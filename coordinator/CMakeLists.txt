pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd>=0.9.71)

llm_library(llm_coordinator
  SOURCES clients.c
          encoder.c
          fleet.c
          gate.c
          http/answer.c
          http/body.c
          http/exchanges.c
          http/http.c
          http/linger.c
          http/openai_answer.c
          http/openai_query.c
          http/port.c
          http/problem.c
          http/query.c
          http/routes.c
          http/tgi_answer.c
          http/tgi_query.c
          http/writer.c
          job.c
          listener.c
          metrics.c
          model.c
          prefixes.c
          router.c
          server.c
  LINK llm_json llm_proto llm_text PkgConfig::MICROHTTPD)
llm_program(llm-coordinator SOURCES main.c LINK llm_coordinator)
install(TARGETS llm-coordinator)
