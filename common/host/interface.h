/* This host's IPv4 network interfaces. */
#pragma once

#include "common/error.h"

enum { MAX_INTERFACES = 256 };

typedef struct {
    char name[32];
    char address[16], subnet[20]; /* "10.0.0.5" and "10.0.0.0/24" */
    uint32_t bits, mask;          /* of the address, in the host's byte order */
    bool is_loopback;
} Interface;

/* Fills in those that are up, and returns their count. */
int interfaces_list(Interface out[MAX_INTERFACES]);

/* `wanted` is a name, or a subnet that holds its address, as --interface takes them. */
bool interface_find(const char *wanted, Interface *out, Error *err);
