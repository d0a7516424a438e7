pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
llm_library(llm_json SOURCES json.c reader.c LINK llm_common PkgConfig::JANSSON)
