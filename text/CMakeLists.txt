pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

set(generated ${PROJECT_BINARY_DIR}/generated)
llm_protobuf(text sentencepiece_model)

llm_library(llm_text
  SOURCES added.c
          bpe.c
          buffer.c
          byte_level.c
          chat.c
          chat_fit.c
          chat_form.c
          chat_outline.c
          chat_source.c
          conversation.c
          decoder.c
          digest.c
          fields.c
          files.c
          frame.c
          normalizer.c
          oniguruma.c
          pattern.c
          pretokenizer.c
          quote.c
          recipe_build.c
          recipe_model.c
          recipe_read.c
          recipe_tokens.c
          sentencepiece.c
          stream.c
          template/access.c
          template/arena.c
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
          tiktoken.c
          tokenizer.c
          unicode.c
          vocabulary.c
          ${generated}/text/sentencepiece_model.pb-c.c
  LINK llm_json PkgConfig::PCRE2 PkgConfig::PROTOBUF_C PkgConfig::UTF8PROC PkgConfig::XXHASH)
target_include_directories(llm_text SYSTEM PRIVATE ${generated})
