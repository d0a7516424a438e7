/* Stable sorting, in which a comparison may fail. */
#pragma once

#include "text/template/value.h"

/* The items of a list, or the entries of a map, in the order of `keys`, a list with one key for each. */
bool sort_by_keys(Run *run, Value all, Value keys, bool reverse, Value *out);

/* A map with its entries in the order of their own keys. */
bool sort_map(Run *run, Value map, Value *out);
