/* Takes the rules that can never finish out of a grammar. */
#pragma once

#include "text/grammar/term.h"

/* `root` as it is with every call of such a rule matching nothing. The bodies of rules change likewise. */
Term prune_rules(Terms *terms, Term root);
