/* Union, intersection and difference of lists of shapes. All are exact. */
#pragma once

#include "text/grammar/schema/objects.h"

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

/* False only if it is proved that they share nothing. Otherwise `*both` is their intersection. */
bool shapes_may_overlap(Schemas *schemas, Shape one, Shape other, Shape *both);

/* Shapes that together have what is in `shape` and not in `excluded`, which is of its kind. It stops at
 * `most`. */
Shapes shape_difference(Schemas *schemas, Shape shape, Shape excluded, size_t most);

/* A property of `one` for which the two list different strings. One of them requires it, or neither does. */
const SchemaProperty *objects_tag(Schemas *schemas, const ObjectShape *one, const ObjectShape *other,
                                  bool is_required);

/* False only if it is proved that no member outside the properties can be `witness`. */
bool objects_may_have_other(Schemas *schemas, const ObjectShape *shape, MemberRule witness);

/* True only if that is proved. It looks a bounded way into items and members. */
bool schema_is_empty(Schemas *schemas, Schema *schema);
