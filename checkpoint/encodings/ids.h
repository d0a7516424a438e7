/* Tables of experts' numbers, which files hold as integers and a replica holds as floats. */
#pragma once

#include "checkpoint/piece.h"

bool ids_check_type(const StoredTensor *stored, Error *err);

/* As floats_read, for a piece with an `id_count`. A number that is no expert's is an input error. */
bool ids_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err);
