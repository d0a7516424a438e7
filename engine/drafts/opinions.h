/* A draft model's guesses for one request, and the chance of each.
 *
 * A guess is kept until the token at its position is known, so it is never computed twice, and it is scored
 * whether or not it got a row. Its chance is how often guesses like it have been right: those to which the
 * model gave about the same probability, and which stood likewise to an earlier drafter's. */
#pragma once

#include "engine/drafts/drafter.h"
#include "engine/drafts/odds.h"

/* How often a model is taken to be right until it has a record. */
#define HOPED_CHANCE 0.7f

enum { OPINION_GRADES = 6, MOST_OPINIONS = 128 };

typedef enum { STANCE_ALONE, STANCE_AGREES, STANCE_DIFFERS, STANCES } Stance;

typedef struct {
    Odds any, by_kind[OPINION_GRADES][STANCES];
} OpinionRecord;

/* Of all requests. Starts as {0}. */
typedef struct {
    OpinionRecord greedy, sampled;
    uint64_t scored, right;
} Reputation;

typedef struct {
    int position; /* 0 for none */
    int32_t token;
    int grade;
    Stance stance;
} Opinion;

typedef struct {
    Reputation *reputation;
    OpinionRecord *of_all, own;
    Range positions; /* outside which it has none */
    Opinion ring[MOST_OPINIONS];
} Opinions;

void opinions_start(Opinions *opinions, Reputation *reputation, const Draft *draft);

/* Takes the model's choice at a position. */
void opinions_add(Opinions *opinions, int position, TokenLogprob choice);

/* Drops those after a position, which followed a token that has changed. */
void opinions_drop_after(Opinions *opinions, int position);

/* Scores and drops those whose tokens have become known. */
void opinions_score(Opinions *opinions, const Draft *draft);

bool opinions_have(const Opinions *opinions, int position);

/* The chance of a guess that is yet to be made. */
float opinions_chance(const Opinions *opinions);

/* Puts one that it has into the draft, at its end or against an earlier drafter's guess. The likelier stays.
 */
void opinions_offer(Opinions *opinions, Draft *draft, int position, Stakes stakes);
