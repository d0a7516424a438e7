/* The patterns by which models split a text into words, for the files that leave them out. */
#pragma once

#define WORDS_CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define WORDS_MARKS " ?[^\\s\\p{L}\\p{N}]+"
#define WORDS_SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3_WORDS \
    WORDS_CONTRACTION "|" WORDS_LEAD "\\p{L}+|\\p{N}{1,3}|" WORDS_MARKS "[\\r\\n]*|" WORDS_SPACES
#define QWEN2_WORDS WORDS_CONTRACTION "|" WORDS_LEAD "\\p{L}+|\\p{N}|" WORDS_MARKS "[\\r\\n]*|" WORDS_SPACES
