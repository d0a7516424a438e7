/* Guesses that a request repeats itself: finds the longest earlier match of its last tokens, in its own
 * prompt and answer, and offers what followed there. Edits, quotations and tools' arguments are mostly such
 * copies.
 *
 * A guess's chance is how often matches of that length have been right. Every token that arrives is scored
 * against what would have been guessed, which costs no row, so drafting resumes as soon as it pays. */
#pragma once

#include "engine/drafts/drafter.h"

Drafter *lookup_drafter_create(Error *err);
