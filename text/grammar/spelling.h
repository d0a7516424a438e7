/* Terms for characters, as they are written in plain text or inside a JSON string. */
#pragma once

#include "text/grammar/term.h"
#include "text/unicode.h"

/* Both operands of an intersection or a difference should have one spelling. No spelling has lone
 * surrogates. */
typedef enum {
    SPELL_RAW,        /* UTF-8 */
    SPELL_JSON,       /* every way that a JSON string can hold the character. The quotes are not included */
    SPELL_JSON_PLAIN, /* the same, but printable ASCII is never written as \u00XX */
} Spelling;

/* One character out of `ranges`. */
Term spell_class(Terms *terms, const CodeRange *ranges, size_t count, Spelling spelling);

Term spell_character(Terms *terms, int32_t code, Spelling spelling);
Term spell_any_character(Terms *terms, Spelling spelling);

/* The characters of `text`, which is valid UTF-8. */
Term spell_text(Terms *terms, Span text, Spelling spelling);

/* The white space that may stand between two parts of JSON: nothing, a blank, or one or two line ends and an
 * indent of up to 64 blanks. Two of these in a row would double the bound. */
Term spell_json_space(Terms *terms);
