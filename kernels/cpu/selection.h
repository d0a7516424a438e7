/* Chooses the best of many scores, in time that is linear in their count. */
#pragma once

/* Writes the places of the `wanted` largest scores in rising order, as floats. Ties go to the earlier. If a
 * score is not finite, they are all NaN. There must be at least that many scores. */
void select_largest(const float *scores, int count, int wanted, float *out);
