/* The part of settings_read that reads other servers' settings. Call these in order, each after our own
 * settings of that origin are in `texts`: the first to set a thing wins. What has no effect goes to
 * `settings->notes`. */
#pragma once

#include "common/file.h"
#include "common/settings/aliases.h"

#define PROPERTIES "serving.properties"

/* A value, and what gave it. */
typedef struct {
    const char *text;
    SettingOrigin origin;
    AliasName name;
} Offer;

/* Starts with the first three fields set. `texts` then points into it, until importer_free. */
typedef struct {
    const Usage *usage;
    Settings *settings;
    const char **texts; /* by setting */

    const char *flags[MAX_ALIASES]; /* by alias */
    Offer host, port;
    Path properties; /* the file that was read, resolved; or empty */
    Path home, model, draft_model;
    Bytes folder_file;
    char address[512];
} Importer;

bool importer_add_flag(Importer *importer, const Alias *alias, const char *text, Error *err);
bool importer_read_flags(Importer *importer, Error *err);
bool importer_read_variables(Importer *importer, Error *err);

/* Whether a --config file is DJL's, going by its name or its keys. */
bool importer_is_properties(const char *path, const char *text);

/* Cuts up `text`, which must outlive `texts`. */
bool importer_read_properties(Importer *importer, const char *path, Bytes text, Error *err);

/* Reads the model folder's serving.properties, and settles the model and the HTTP address. */
bool importer_finish(Importer *importer, Error *err);

void importer_free(Importer *importer);
