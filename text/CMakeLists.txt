pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
llm_library(llm_text
  SOURCES added.c
          bpe.c
          buffer.c
          byte_level.c
          decoder.c
          fields.c
          files.c
          frame.c
          normalizer.c
          oniguruma.c
          pattern.c
          pretokenizer.c
          recipe.c
          recipe_tokens.c
          stream.c
          tokenizer.c
          unicode.c
          vocabulary.c
  LINK llm_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)
