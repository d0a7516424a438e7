#include "tests/gpusim/ptx/forms.h"

#include <string.h>

static bool matches(const char *pattern, const char *text) {
    for (; *pattern != '('; pattern++, text++)
        if (*pattern != *text || !*text)
            return *pattern == *text;
    const char *rest = strchr(pattern, ')') + 1;
    for (const char *choice = pattern + 1; choice < rest;) {
        size_t length = strcspn(choice, "|)");
        if (strncmp(choice, text, length) == 0 && matches(rest, text + length))
            return true;
        choice += length + 1;
    }
    return false;
}

const Form *form_find_in(const Form *table, const char *opcode, const char *shape) {
    for (const Form *form = table; form->opcode; form++)
        if (matches(form->opcode, opcode) && matches(form->shape, shape))
            return form;
    return NULL;
}

static const Form *search(const char *opcode, const char *shape) {
    static const Form *const TABLES[] = {AVX512_FORMS, ARITHMETIC_FORMS, ACCESS_FORMS, COLLECTIVE_FORMS};
    const Form *form = NULL;
    for (size_t i = 0; !form && i < COUNT_OF(TABLES); i++)
        form = form_find_in(TABLES[i], opcode, shape);
    return form;
}

/* A kernel has thousands of instructions, but few kinds. */
const Form *form_find(const char *opcode, const char *shape) {
    static struct {
        char key[96];
        const Form *form;
    } known[1024];
    size_t length = strlen(opcode), size = length + 1 + strlen(shape) + 1;
    if (size > sizeof known->key)
        return search(opcode, shape);
    char key[sizeof known->key];
    memcpy(key, opcode, length + 1);
    memcpy(key + length + 1, shape, size - length - 1);
    size_t hash = 0;
    for (size_t i = 0; i < size; i++)
        hash = hash * 31 + (uint8_t)key[i];
    size_t slot = hash % COUNT_OF(known);
    if (memcmp(known[slot].key, key, size) != 0) {
        memcpy(known[slot].key, key, size);
        known[slot].form = search(opcode, shape);
    }
    return known[slot].form;
}

bool opcode_has(const char *opcode, const char *part) {
    size_t length = strlen(part);
    for (const char *at = opcode; (at = strstr(at, part)); at++)
        if (!at[length] || at[length] == '.' || at[length] == ':')
            return true;
    return false;
}

uint32_t opcode_choice(const char *opcode, const char *const *parts, size_t count) {
    uint32_t index = 0;
    while (index < count && !opcode_has(opcode, parts[index]))
        index++;
    return index;
}
