# The warnings that all product code compiles under.
function(llm_strict target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes
                                           -Wmissing-prototypes -Wvla $<$<BOOL:${LLM_WERROR}>:-Werror>)
endfunction()

# llm_library(NAME SOURCES file... [LINK target...])
function(llm_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  llm_strict(${name})
endfunction()

# llm_program(NAME SOURCES file... [LINK target...])
function(llm_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  llm_strict(${name})
endfunction()
