/* Union, intersection and difference of lists of shapes. All are exact. */
#pragma once

#include "text/grammar/schema/node.h"

/* Intersections and differences multiply alternatives. They may make this many more than they were given. */
#define SCHEMA_MAX_NEW_ALTERNATIVES 512

/* Refuses the current keyword if it has made too many shapes out of `given`. False once anything has failed.
 */
bool shapes_check_count(Schemas *schemas, size_t count, size_t given);

/* Adds `more` to `shapes`, which no schema holds yet. */
void shapes_add_all(Schemas *schemas, Shapes *shapes, Shapes more);

/* Drops the shapes of each kind that the list has without limits. */
Shapes shapes_simplify(Schemas *schemas, Shapes shapes);

/* Properties keep the order of `one`, and then of `other`. */
Shapes shapes_meet(Schemas *schemas, Shapes one, Shapes other);

Shapes shapes_except(Schemas *schemas, Shapes shapes, Shapes excluded);

/* True only if that is proved. It looks a bounded way into items and members. */
bool schema_is_empty(Schemas *schemas, Schema *schema);
