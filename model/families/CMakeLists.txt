# A family is any file here that defines a `const Family`, so a new one is listed nowhere else.
file(GLOB sources CONFIGURE_DEPENDS *.c)
set(entries "")
foreach(source ${sources})
  file(STRINGS ${source} definitions REGEX "^const Family FAMILY_")
  foreach(definition ${definitions})
    string(REGEX REPLACE "^const Family FAMILY_([A-Z0-9_]+).*" "FAMILY(\\1)\n" entry "${definition}")
    string(APPEND entries "${entry}")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/families/model/families/list.h CONTENT "${entries}")

llm_library(llm_families SOURCES ${sources} LINK llm_json llm_model)
target_include_directories(llm_families PUBLIC ${PROJECT_BINARY_DIR}/families)
