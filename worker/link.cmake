llm_library(llm_link
  SOURCES ${CMAKE_CURRENT_LIST_DIR}/link.c
          ${CMAKE_CURRENT_LIST_DIR}/link_join.c
          ${CMAKE_CURRENT_LIST_DIR}/link_relay.c
  LINK llm_proto llm_text)
