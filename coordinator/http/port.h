/* The socket that HTTP listens on, as the settings describe it. */
#pragma once

#include "common/settings/settings.h"

typedef struct {
    int descriptor; /* -1 where HTTP is off */
    char url[288];
    Bytes certificate, key; /* PEM; NULL without TLS */
    int max_connections;    /* the setting, or less where the system allows fewer files */
    int spare_connections;  /* accepted beyond those, for probes and refusals */
} Port;

/* Logs its warnings. Call port_close even on failure. */
bool port_open(Port *port, const Settings *settings, Error *err);

void port_close(Port *port);
