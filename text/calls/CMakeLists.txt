llm_library(llm_calls
  SOURCES adapt.c
          arguments.c
          description.c
          dialect.c
          formats.c
          mender.c
          parser.c
          pattern.c
          prompt.c
          rules.c
          sorter.c
          syntax.c
          tools.c
          turn.c
          write.c
  LINK llm_grammar)
