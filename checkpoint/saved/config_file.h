/* The config.json beside saved weights. */
#pragma once

#include "checkpoint/saved/destination.h"
#include "model/model.h"
#include "json/json.h"

/* Keeps the one in `from` as far as it describes the model, and writes a new one where there is none. Either
 * is proved to read back as the same model. `extra`, which may be NULL, has keys to set in it. */
bool config_file_save(const Model *model, const char *from, json_t *extra, const Destination *destination,
                      Error *err);
