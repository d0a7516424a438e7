#include "checkpoint/layouts/huggingface_names.h"

#include <stdio.h>
#include <string.h>

/* What one writer puts before the head's name, and before all the others. */
typedef struct {
    const char *head, *base;
    const char *layers; /* in place of the family's; may be NULL */
} NamePrefix;

/* Gives each prefix that the model's files may use, from number 0, which is the usual one. False past the
 * last. */
static bool huggingface_prefix(const Model *model, int number, NamePrefix *out) {
    /* As transformers 4 saved a multimodal model, as transformers 5 does, and the same without a head. */
    static const NamePrefix WRAPPED[] = {{"language_model.", "language_model.model.", NULL},
                                         {"", "model.language_model.", NULL},
                                         {"", "language_model.", NULL},
                                         {"language_model.", "language_model.model.", RENAMED_LAYERS}};
    int wrapped = model->wrapper ? (int)COUNT_OF(WRAPPED) : 0;
    const char *bases[] = {model->family->names->base, "", model->family->names->other_base};
    if (number >= wrapped + (int)COUNT_OF(bases))
        return false;
    *out = number < wrapped ? WRAPPED[number] : (NamePrefix){"", bases[number - wrapped], NULL};
    return out->base;
}

static const char *layers_under(const Model *model, NamePrefix prefix) {
    return prefix.layers ? prefix.layers : model->family->names->layers;
}

static int count_spellings(const char *names) {
    int count = 1;
    for (const char *space = strchr(names, ' '); space; space = strchr(space + 1, ' '))
        count++;
    return count;
}

bool huggingface_spell(const Model *model, TensorId tensor, const char *names, int number, ModuleName *out) {
    NamePrefix prefix;
    if (!names || !huggingface_prefix(model, number / count_spellings(names), &prefix))
        return false;
    for (int skipped = number % count_spellings(names); skipped > 0; skipped--)
        names = strchr(names, ' ') + 1;

    char layer[48] = "", expert[16] = "";
    if (part_is_in_layer(tensor.part))
        snprintf(layer, sizeof layer, "%s%d.", layers_under(model, prefix), tensor.layer);
    int before = (int)strcspn(names, " #");
    const char *rest = names + before;
    if (*rest == '#') {
        snprintf(expert, sizeof expert, "%d", tensor.expert);
        rest++;
    }
    snprintf(out->text, sizeof out->text, "%s%s%.*s%s%.*s",
             tensor.part == PART_HEAD ? prefix.head : prefix.base, layer, before, names, expert,
             (int)strcspn(rest, " "), rest);
    return true;
}

ModuleName huggingface_module(const Model *model, TensorId tensor, const char *names) {
    ModuleName name = {""};
    huggingface_spell(model, tensor, names, 0, &name);
    return name;
}

bool huggingface_fits_layer(const Layer *layer, const char *names, const char *module) {
    if (strstr(names, "shared_expert"))
        return (layer->experts > 0) == !!strstr(module, "shared_expert");
    if (strstr(names, "q_b_proj") && strstr(names, "q_proj"))
        return (layer->query_rank > 0) == !!strstr(module, "q_b_proj");
    return true;
}

/* The number of the prefix that the files' layers have, or else 0. */
static int find_prefix_in_use(const Model *model, const Store *store) {
    NamePrefix prefix;
    for (int number = 0; huggingface_prefix(model, number, &prefix); number++) {
        ModuleName start;
        snprintf(start.text, sizeof start.text, "%s%s", prefix.base, layers_under(model, prefix));
        for (size_t i = 0; i < store->count; i++)
            if (strncmp(store->tensors[i].name, start.text, strlen(start.text)) == 0)
                return number;
    }
    return 0;
}

ModuleName huggingface_missing(const Model *model, TensorId tensor, const char *names, const Store *store) {
    int number = find_prefix_in_use(model, store) * count_spellings(names);
    ModuleName name = {""};
    while (huggingface_spell(model, tensor, names, number, &name) &&
           !huggingface_fits_layer(&model->layers[tensor.layer], names, name.text))
        number++;
    return name;
}
