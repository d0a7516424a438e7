llm_library(llm_grammar
  SOURCES algebra.c
          alphabet.c
          code_set.c
          description.c
          edges.c
          grammar.c
          guess.c
          matcher.c
          prune.c
          regex.c
          regex_class.c
          regex_tree.c
          search.c
          spelling.c
          store.c
          term.c
          trie.c
          walk.c
  LINK llm_text)
