/* Reads rectangles of the tables that hold codes, scales and zero points. */
#pragma once

#include "checkpoint/piece.h"

/* Of a stored matrix, or of a vector as one row. */
Table table_of(const StoredTensor *stored);

/* The same for two's-complement integers of `bits`, which must fill the stored elements. */
Table table_of_signed(const StoredTensor *stored, int bits);

/* The same for integers from 0, which stand for themselves less half their range. */
Table table_of_unsigned(const StoredTensor *stored, int bits);

Table table_transposed(Table table);

/* The rows of `out` are `pitch` apart. */
bool table_read_integers(const Table *table, Rect rect, int8_t *out, size_t pitch, Error *err);

/* One that is not finite is an input error. */
bool table_read_floats(const Table *table, Rect rect, float *out, Error *err);

/* The elements as they are stored, with no gaps between the rows. */
bool table_read_elements(const Table *table, Rect rect, void *out, Error *err);

/* Some elements of a vector, as they are stored. */
bool table_read_raw(const StoredTensor *vector, Range elements, void *out, Error *err);
