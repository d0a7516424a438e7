/* Reads the options that several families' configs spell alike. */
#pragma once

#include "model/families/family.h"

void config_read_activation(ConfigReader *reader, const char *key, Model *model);

/* For an activation that a recurrent layer applies, since those have no other. */
void config_require_silu(ConfigReader *reader, const char *key);

/* `key` is a flag that gives these parts biases, or takes them away. */
void config_read_bias(ConfigReader *reader, const char *key, PartSet parts, Model *model);

/* As in transformers, an absent "sliding_window" is `usual`, and a null one is none, which gives 0. */
int config_read_window(ConfigReader *reader, int usual);

/* Whether "layer_types" gives the layer a window. Without that list, `usually`. */
bool config_layer_slides(ConfigReader *reader, const Model *model, int layer, bool usually);

/* The place among `kinds`, which are separated by spaces, of the layer's entry in the list `key`. -1 without
 * that list. */
int config_layer_kind(ConfigReader *reader, const char *key, const char *kinds, const Model *model,
                      int layer);

/* For a family whose layers cannot differ in this. `window` may be 0. */
void config_set_every_window(ConfigReader *reader, int window, Model *model);

/* A positive number that a float holds well. `usual` may be 0, for none. */
float config_read_multiplier(ConfigReader *reader, const char *key, double usual);

/* Sets the simplest routing: no groups, and weights that add up to 1. Returns the number of experts. */
int config_read_routing(ConfigReader *reader, Scoring scoring, Model *model);

/* The same for DeepSeek V3's router: a sigmoid, groups that it chooses among first, and a scale. */
int config_read_grouped_routing(ConfigReader *reader, Model *model);

/* Marks the layers that Qwen's configs leave without experts. */
void config_read_dense_layers(ConfigReader *reader, const Model *model, bool dense[MODEL_MAX_LAYERS]);

/* Puts experts of the same width in place of each layer's MLP. */
void config_replace_mlps(int experts, Model *model);

/* For a flag, or a number other than 0, that switches on something which is not built. */
void config_refuse_flag(ConfigReader *reader, const char *key);
void config_refuse_number(ConfigReader *reader, const char *key);
