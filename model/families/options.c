#include "model/families/options.h"

#include <string.h>
#include <strings.h>

void config_read_activation(ConfigReader *reader, const char *key, Model *model) {
    static const struct {
        const char *name;
        Activation function;
    } KNOWN[] = {{"silu", ACTIVATION_SILU},
                 {"swish", ACTIVATION_SILU},
                 {"gelu", ACTIVATION_GELU_ERF},
                 {"gelu_new", ACTIVATION_GELU_TANH},
                 {"gelu_fast", ACTIVATION_GELU_TANH},
                 {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
                 {"relu", ACTIVATION_RELU}};
    const char *name = key_text(reader, key, NULL);
    if (!name)
        return;
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++) {
        if (strcasecmp(name, KNOWN[i].name) == 0) {
            model->activation = KNOWN[i].function;
            return;
        }
    }
    key_fail(reader, "\"%s\": \"%s\" is not supported; silu, gelu, gelu_new and relu are", key, name);
}

void config_require_silu(ConfigReader *reader, const char *key) {
    const char *name = key_text(reader, key, "silu");
    if (strcasecmp(name, "silu") != 0 && strcasecmp(name, "swish") != 0)
        key_fail(reader, "\"%s\": \"%s\" is not supported for this family; silu is", key, name);
}

void config_read_bias(ConfigReader *reader, const char *key, PartSet parts, Model *model) {
    bool present = key_flag(reader, key, model->biases & parts);
    model->biases = present ? model->biases | parts : model->biases & ~parts;
}

int config_read_window(ConfigReader *reader, int usual) {
    int fallback = json_object_get(reader->object, "sliding_window") ? 0 : usual;
    return key_integer(reader, "sliding_window", fallback, 1, INT32_MAX);
}

bool config_layer_slides(ConfigReader *reader, const Model *model, int layer, bool usually) {
    const json_t *types = key_find(reader, "layer_types");
    if (!types)
        return usually;
    if (json_array_size(types) != (size_t)model->layer_count)
        key_fail(reader, "\"layer_types\" must list the %d layers", model->layer_count);
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    bool slides = type && strcmp(type, "sliding_attention") == 0;
    if (!slides && (!type || strcmp(type, "full_attention") != 0))
        key_fail(reader,
                 "\"layer_types\" has \"%s\"; only full_attention and sliding_attention are supported",
                 type ? type : "something that is no string");
    return slides;
}

int config_layer_kind(ConfigReader *reader, const char *key, const char *kinds, const Model *model,
                      int layer) {
    const json_t *list = key_find(reader, key);
    if (!list)
        return -1;
    if (json_array_size(list) != (size_t)model->layer_count)
        key_fail(reader, "\"%s\" must list the %d layers", key, model->layer_count);
    const char *given = json_string_value(json_array_get(list, (size_t)layer)), *kind = kinds;
    for (int place = 0; given && *kind; place++) {
        size_t length = strcspn(kind, " ");
        if (strlen(given) == length && strncmp(given, kind, length) == 0)
            return place;
        kind += length + (kind[length] == ' ');
    }
    key_fail(reader, "\"%s\" has \"%s\", which is not supported for %s. These are: %s", key,
             given ? given : "something that is no string", model->family->model_type, kinds);
    return 0;
}

void config_set_every_window(ConfigReader *reader, int window, Model *model) {
    for (int layer = 0; layer < model->layer_count; layer++) {
        model->layers[layer].window = window;
        if (window && !config_layer_slides(reader, model, layer, true))
            key_fail(reader,
                     "\"layer_types\" has full_attention, but %s gives its \"sliding_window\" to every layer",
                     model->family->model_type);
    }
}

float config_read_multiplier(ConfigReader *reader, const char *key, double usual) {
    double value = key_positive(reader, key, usual, false);
    if (value != usual && (value < 1e-20 || value > 1e20))
        key_fail(reader, "\"%s\" must be from 1e-20 to 1e20", key);
    return (float)value;
}

int config_read_routing(ConfigReader *reader, Scoring scoring, Model *model) {
    int experts =
        key_integer(reader, "num_experts num_local_experts n_routed_experts", KEY_REQUIRED, 1, MAX_EXPERTS);
    model->routing = (Routing){.chosen = key_integer(reader, "num_experts_per_tok top_k_experts",
                                                     KEY_REQUIRED, 1, MIN(experts, MAX_CHOSEN_EXPERTS)),
                               .scoring = scoring,
                               .logit_scale = 1,
                               .groups = 1,
                               .kept_groups = 1,
                               .normalized = true,
                               .weight_scale = 1};
    static const char *const NAMES[] = {
        [SCORE_SOFTMAX] = "softmax", [SCORE_SIGMOID] = "sigmoid", [SCORE_ROOT_SOFTPLUS] = "sqrtsoftplus"};
    const char *own = NAMES[scoring], *named = key_text(reader, "scoring_func", own);
    if (strcasecmp(named, own) != 0)
        key_fail(reader, "\"scoring_func\": \"%s\" is not supported for %s; %s is", named,
                 model->family->model_type, own);
    return experts;
}

static void read_groups(ConfigReader *reader, int experts, Routing *routing) {
    routing->groups = key_integer(reader, "n_group", 1, 1, MAX(experts / 2, 1));
    routing->kept_groups = key_integer(reader, "topk_group", 1, 1, routing->groups);
    if (experts % routing->groups)
        key_fail(reader, "the %d experts are not a multiple of the %d in \"n_group\"", experts,
                 routing->groups);
    else if (experts / routing->groups * routing->kept_groups < routing->chosen)
        key_fail(reader, "\"topk_group\" leaves fewer experts than the %d that a token chooses",
                 routing->chosen);
}

int config_read_grouped_routing(ConfigReader *reader, Model *model) {
    int experts = config_read_routing(reader, SCORE_SIGMOID, model);
    read_groups(reader, experts, &model->routing);
    model->routing.normalized = key_flag(reader, "norm_topk_prob", true);
    model->routing.weight_scale = config_read_multiplier(reader, "routed_scaling_factor", 1);
    return experts;
}

void config_read_dense_layers(ConfigReader *reader, const Model *model, bool dense[MODEL_MAX_LAYERS]) {
    int step = key_integer(reader, "decoder_sparse_step", 1, 1, INT32_MAX);
    for (int layer = 0; layer < model->layer_count; layer++)
        dense[layer] = (layer + 1) % step != 0;
    const json_t *list = key_find(reader, "mlp_only_layers");
    bool ok = !list || json_is_array(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        const json_t *layer = json_array_get(list, i);
        ok = json_is_integer(layer);
        if (ok && range_has((Range){0, model->layer_count}, json_integer_value(layer)))
            dense[json_integer_value(layer)] = true;
    }
    if (!ok)
        key_fail(reader, "\"mlp_only_layers\" must be a list of layers' numbers");
}

void config_replace_mlps(int experts, Model *model) {
    for (int layer = 0; layer < model->layer_count; layer++) {
        model_set_experts(model, layer, experts, model->layers[layer].mlp);
        model->layers[layer].mlp = 0;
    }
}

void config_refuse_number(ConfigReader *reader, const char *key) {
    const json_t *value = key_find(reader, key);
    if (value && !(json_is_number(value) && json_number_value(value) == 0))
        key_fail(reader, "\"%s\" is not supported for this family, unless it is 0 or null", key);
}

void config_refuse_flag(ConfigReader *reader, const char *key) {
    if (key_flag(reader, key, false))
        key_fail(reader, "\"%s\": true is not supported", key);
}
