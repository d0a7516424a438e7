llm_library(llm_common
  SOURCES aliases.c
          clock.c
          dtype.c
          error.c
          file.c
          futex.c
          gpus.c
          host.c
          id_map.c
          importer.c
          interface.c
          lines.c
          log.c
          model_folder.c
          option.c
          pool.c
          properties.c
          sampling.c
          settings.c
          settings_table.c
          spool.c
          thread.c
          tokenizer_file.c
          transpose.c
          weights.c
  LINK Threads::Threads m ${CMAKE_DL_LIBS})
