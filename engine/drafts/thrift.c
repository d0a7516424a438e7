#include "engine/drafts/thrift.h"

#include <math.h>

enum { FIRST_FREE_PASSES = 32, PASSES_OF_A_TRIAL = 8, STEPS_A_PIECE = 2 };

#define SHARE_SAVED 0.01
#define EXPECTED_ROW 0.25 /* of a piece, in passes of one row */
#define ROW_GAIN 0.3

Thrift thrift_initial(void) {
    return (Thrift){.passes = costs_initial(), .free_passes = FIRST_FREE_PASSES};
}

void thrift_note_pass(Thrift *thrift, int rows, double seconds) {
    /* A pass that was held up must not make the model look slow, for then no other would put that right. */
    double expected = thrift_pass_seconds(thrift, rows);
    if (seconds < expected / 2)
        thrift->passes.unit = 0;
    costs_learn(&thrift->passes, rows, seconds);
}

void thrift_note_piece(Thrift *thrift, int rows, double seconds) {
    double old = thrift->seconds_a_row, new = seconds / rows;
    thrift->seconds_a_row = old == 0 || new < old ? new : old + ROW_GAIN *(fmin(new, 2 * old) - old);
}

double thrift_pass_seconds(const Thrift *thrift, int requests) {
    return thrift->passes.unit * costs_of_rows(&thrift->passes, requests);
}

static double row_seconds(const Thrift *thrift) {
    return thrift->seconds_a_row > 0 ? thrift->seconds_a_row : thrift->passes.unit * EXPECTED_ROW;
}

static double step_seconds(Stakes stakes) {
    return stakes.seconds_a_token * stakes.tokens;
}

int thrift_piece_rows(const Thrift *thrift, Stakes stakes, int most) {
    double rows = row_seconds(thrift) > 0 ? STEPS_A_PIECE * step_seconds(stakes) / row_seconds(thrift) : 0;
    return (int)fmin(fmax(rows, NEAR_ROWS), most);
}

/* The share of a token's time that drafts of the best length save, where a guess costs `price` tokens. */
static double share_saved(double chance, double price) {
    double least = 1, tokens = 1, worth = 1;
    for (int length = 1; length <= MAX_DRAFT_ROWS; length++) {
        worth *= chance;
        tokens += worth;
        least = fmin(least, (1 + length * price) / tokens);
    }
    return 1 - least;
}

bool thrift_catching_up_pays(const Thrift *thrift, Stakes stakes, Prospect prospect) {
    double own_seconds = thrift_pass_seconds(thrift, prospect.requests) / prospect.requests;
    double saved = share_saved(prospect.chance, stakes.least_worth + own_seconds / stakes.seconds_a_token);
    return (prospect.backlog - 1) * row_seconds(thrift) <=
           saved * prospect.remaining * stakes.seconds_a_token;
}

bool thrift_grants_trial(Thrift *thrift, Stakes stakes, int backlog) {
    if (thrift->free_passes == 0) {
        thrift->savings += SHARE_SAVED * step_seconds(stakes);
        double price = backlog * row_seconds(thrift) + PASSES_OF_A_TRIAL * thrift_pass_seconds(thrift, 1);
        if (thrift->savings < price)
            return false;
        thrift->savings -= price;
        thrift->free_passes = backlog / thrift_piece_rows(thrift, stakes, backlog) + PASSES_OF_A_TRIAL;
    }
    thrift->free_passes--;
    return true;
}
