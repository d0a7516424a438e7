/* Reads the options that several families' configs spell alike. */
#pragma once

#include "model/families/family.h"

void config_read_activation(ConfigReader *reader, const char *key, Model *model);

/* Returns the share of each head that rotates, which is `usual_share` unless the config gives one. */
double config_read_rope(ConfigReader *reader, double usual_share, Model *model);

/* `key` is a flag that gives these parts biases, or takes them away. */
void config_read_bias(ConfigReader *reader, const char *key, PartSet parts, Model *model);

/* As in transformers, an absent "sliding_window" is 4096, and a null one is none, which gives 0. */
int config_read_window(ConfigReader *reader);

/* For a flag that switches on something which is not built. */
void config_refuse_flag(ConfigReader *reader, const char *key);
