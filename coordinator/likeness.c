#include "coordinator/likeness.h"

#include <stdio.h>
#include <string.h>

bool likeness_refuse(const Wire__Description *served, const Wire__Description *offered,
                     const char *differences, Error *err) {
    return error_input(err,
                       "its model, %.200s, is not the one being served, %.200s: %s. Load that one, give this "
                       "one a --served-model-name of its own, or use another coordinator",
                       offered->model, served->model, differences);
}

/* A trait that only one of them lists cannot be compared: versions differ in what they list. */
static bool check_same_traits(const Wire__Description *served, const Wire__Description *offered, Error *err) {
    char differences[480] = "";
    for (size_t i = 0; i < offered->n_traits; i++) {
        for (size_t j = 0; j < served->n_traits; j++) {
            const Wire__Trait *own = offered->traits[i], *wanted = served->traits[j];
            size_t used = strlen(differences);
            if (strcmp(own->name, wanted->name) == 0 && strcmp(own->value, wanted->value) != 0)
                snprintf(differences + used, sizeof differences - used, "%s %s (%s against %s)",
                         used ? "," : "they differ in", own->name, own->value, wanted->value);
        }
    }
    return !differences[0] || likeness_refuse(served, offered, differences, err);
}

bool likeness_check(const Wire__Description *served, const Wire__Description *offered, Error *err) {
    if (!check_same_traits(served, offered, err))
        return false;
    if (served->fingerprint != offered->fingerprint ||
        served->limits->vocabulary != offered->limits->vocabulary)
        return likeness_refuse(served, offered, "they differ in their weights", err);
    if (strcmp(served->dtype, offered->dtype) != 0)
        return error_input(
            err,
            "its dtype is %.20s, but the model is being served in %.20s; set --dtype to match, "
            "or use another coordinator",
            offered->dtype, served->dtype);
    return true;
}
