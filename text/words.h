/* The patterns by which models split a text into words, for the files that leave them out. */
#pragma once

#define WORDS_CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define WORDS_MARKS " ?[^\\s\\p{L}\\p{N}]+"
#define WORDS_SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3_WORDS \
    WORDS_CONTRACTION "|" WORDS_LEAD "\\p{L}+|\\p{N}{1,3}|" WORDS_MARKS "[\\r\\n]*|" WORDS_SPACES
#define QWEN2_WORDS WORDS_CONTRACTION "|" WORDS_LEAD "\\p{L}+|\\p{N}|" WORDS_MARKS "[\\r\\n]*|" WORDS_SPACES
#define QWEN35_MARKS " ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*"
#define QWEN35_WORDS WORDS_CONTRACTION "|" WORDS_LEAD "[\\p{L}\\p{M}]+|\\p{N}|" QWEN35_MARKS "|" WORDS_SPACES

/* These also end a word where its case changes. Letters that have no case count as both. */
#define WORDS_CASED(upper, lower, ending) \
    WORDS_LEAD upper "*" lower "+" ending "|" WORDS_LEAD upper "+" lower "*" ending
#define WORDS_UPPER "\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}"
#define WORDS_LOWER "\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}"

/* Kimi keeps Chinese characters apart from all other letters. */
#define KIMI_UPPER "[" WORDS_UPPER "&&[^\\p{Han}]]"
#define KIMI_LOWER "[" WORDS_LOWER "&&[^\\p{Han}]]"
#define KIMI_CASED WORDS_CASED(KIMI_UPPER, KIMI_LOWER, WORDS_CONTRACTION "?")
#define KIMI_WORDS "[\\p{Han}]+|" KIMI_CASED "|\\p{N}{1,3}|" WORDS_MARKS "[\\r\\n]*|" WORDS_SPACES
