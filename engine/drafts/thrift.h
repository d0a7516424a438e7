/* Decides whether a draft model's time will be won back, from what its passes have been measured to take.
 *
 * A model that is not asked can never show that it has become worth asking. So it has some free passes at
 * first, and earns more with a hundredth of the time during which it is passed over. */
#pragma once

#include "engine/drafts/costs.h"
#include "engine/drafts/drafter.h"

/* A shadow that lags by up to this many rows reads them in the pass that guesses. Any other first catches up
 * in pieces, which are at least as large. */
enum { NEAR_ROWS = 24 };

typedef struct {
    StepCosts passes;
    double seconds_a_row; /* of a piece; 0 until there has been one */
    int free_passes;
    double savings; /* seconds */
} Thrift;

Thrift thrift_initial(void);

/* Takes the time of a pass that guessed, or of a piece. */
void thrift_note_pass(Thrift *thrift, int rows, double seconds);
void thrift_note_piece(Thrift *thrift, int rows, double seconds);

/* Of a pass with a row for each request. 0 until one has been timed. */
double thrift_pass_seconds(const Thrift *thrift, int requests);

/* The rows of a piece that holds streams up for about two steps. */
int thrift_piece_rows(const Thrift *thrift, Stakes stakes, int most);

/* A request that the model might catch up with. */
typedef struct {
    int backlog;   /* rows */
    int remaining; /* the tokens that it is expected to make yet */
    int requests;  /* that would share each pass */
    float chance;  /* of a guess */
} Prospect;

bool thrift_catching_up_pays(const Thrift *thrift, Stakes stakes, Prospect prospect);

/* For a step in which no pass pays: whether one may be run all the same, for a request with this backlog. */
bool thrift_grants_trial(Thrift *thrift, Stakes stakes, int backlog);
