pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd>=0.9.71)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET GLOBAL libsodium) # which ZeroMQ loads anyway

# embed_page(NAME file...) makes the string NAME of http/ui/files.h from files in that folder.
function(embed_page name)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/http/ui/ OUTPUT_VARIABLE files)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${files} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DHEADER=coordinator/http/ui/files.h "-DFILES=${files}"
            -DOUTPUT=${name}.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  target_sources(llm_coordinator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
endfunction()

llm_library(llm_coordinator
  SOURCES access_log.c
          admin.c
          catalog.c
          choice.c
          clients.c
          defaults.c
          encoder.c
          fleet.c
          gate.c
          http/answer.c
          http/anthropic/answer.c
          http/anthropic/content.c
          http/anthropic/query.c
          http/body.c
          http/connections.c
          http/exchange.c
          http/exchanges.c
          http/http.c
          http/ignored.c
          http/items.c
          http/key.c
          http/key_file.c
          http/key_list.c
          http/knobs.c
          http/linger.c
          http/openai/answer.c
          http/openai/query.c
          http/openai/wishes.c
          http/port.c
          http/problem.c
          http/query.c
          http/reading.c
          http/reply.c
          http/request_id.c
          http/responses/answer.c
          http/responses/input.c
          http/responses/query.c
          http/responses/tools.c
          http/routes.c
          http/sender.c
          http/tgi/answer.c
          http/tgi/query.c
          http/tokens.c
          http/transcript.c
          http/ui/history.c
          http/ui/state.c
          http/wishes.c
          http/writer.c
          job.c
          job_events.c
          lanes.c
          likeness.c
          listener.c
          membership.c
          metrics.c
          metrics_page.c
          model.c
          pieces.c
          pool.c
          posts.c
          prefixes.c
          replica.c
          router.c
          router_changes.c
          router_dispatch.c
          router_intake.c
          router_jobs.c
          server.c
          shares.c
          status.c
          stops.c
          vetting.c
          wishes.c
  LINK llm_calls llm_grammar llm_json llm_proto llm_text PkgConfig::MICROHTTPD PkgConfig::SODIUM)
embed_page(UI_HTML page.html)
embed_page(UI_CSS page.css)
embed_page(UI_SCRIPT base.js charts.js map.js chat.js main.js)
llm_program(llm-coordinator SOURCES main.c LINK llm_coordinator)
install(TARGETS llm-coordinator)
