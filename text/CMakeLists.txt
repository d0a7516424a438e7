pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

set(generated ${PROJECT_BINARY_DIR}/generated)
llm_protobuf(text/tokenizer sentencepiece_model)

foreach(name deepseek_v32 deepseek_v4 kimi_tools)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS chat/supplied/${name}.jinja)
  file(READ chat/supplied/${name}.jinja bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(CONFIGURE OUTPUT ${generated}/text/chat/supplied/${name}.inc CONTENT "${bytes}\n")
endforeach()

llm_library(llm_text
  SOURCES adapted.c
          arena.c
          buffer.c
          chat/chat.c
          chat/conversation.c
          chat/fit.c
          chat/form.c
          chat/kimi.c
          chat/outline.c
          chat/source.c
          chat/supplied.c
          digest.c
          files.c
          gguf/convert.c
          gguf/merges.c
          gguf/pipeline.c
          gguf/styles.c
          gguf/tokens.c
          quote.c
          template/access.c
          template/builtin.c
          template/characters.c
          template/conversions.c
          template/cursor.c
          template/expression.c
          template/format_braces.c
          template/format_percent.c
          template/functions.c
          template/layout.c
          template/lexer.c
          template/lists.c
          template/operators.c
          template/parser.c
          template/predicates.c
          template/print.c
          template/render.c
          template/run.c
          template/sort.c
          template/strings.c
          template/template.c
          template/value.c
          tokenizer/added.c
          tokenizer/bpe.c
          tokenizer/byte_level.c
          tokenizer/compare.c
          tokenizer/decoder.c
          tokenizer/fields.c
          tokenizer/frame.c
          tokenizer/normalizer.c
          tokenizer/oniguruma.c
          tokenizer/pattern.c
          tokenizer/pretokenizer.c
          tokenizer/recipe_build.c
          tokenizer/recipe_model.c
          tokenizer/recipe_read.c
          tokenizer/recipe_tokens.c
          tokenizer/sentencepiece.c
          tokenizer/stream.c
          tokenizer/tiktoken.c
          tokenizer/tokenizer.c
          tokenizer/vocabulary.c
          unicode.c
          ${generated}/text/tokenizer/sentencepiece_model.pb-c.c
  LINK llm_gguf llm_json PkgConfig::PCRE2 PkgConfig::PROTOBUF_C PkgConfig::UTF8PROC PkgConfig::XXHASH)
target_include_directories(llm_text SYSTEM PRIVATE ${generated})
add_subdirectory(grammar)
add_subdirectory(calls)
