#include "tests/gpu_check/agenda.h"

#include "common/clock.h"

#include <ctype.h>
#include <string.h>

Agenda agenda;

/* Whole, so that "rows=1" does not find "rows=16". */
static bool has_word(const char *name, const char *word, size_t length) {
    for (const char *at = name; *at; at++) {
        bool begins_word = at == name || !isalnum((unsigned char)at[-1]);
        if (begins_word && strncmp(at, word, length) == 0 && !isalnum((unsigned char)at[length]))
            return true;
    }
    return false;
}

static bool has_words(const char *name, const char *words) {
    for (size_t length; *(words += strspn(words, " ")); words += length) {
        length = strcspn(words, " ");
        if (!has_word(name, words, length))
            return false;
    }
    return true;
}

bool agenda_wants(const char *name) {
    bool wanted = agenda.filter_count == 0;
    for (int i = 0; i < agenda.filter_count; i++)
        wanted |= has_words(name, agenda.filters[i]);
    agenda.matches += wanted;
    return wanted;
}

bool agenda_has_time(double seconds) {
    return agenda.deadline == 0 || clock_seconds() + seconds < agenda.deadline;
}

int agenda_layers(int layers) {
    return agenda.layers ? MIN(agenda.layers, layers) : layers;
}
