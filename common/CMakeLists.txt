llm_library(llm_common
  SOURCES clock.c
          dtype.c
          error.c
          file.c
          id_map.c
          futex.c
          host.c
          lines.c
          log.c
          model_folder.c
          option.c
          pool.c
          sampling.c
          weights.c
          settings.c
          settings_table.c
          thread.c
  LINK Threads::Threads m)
