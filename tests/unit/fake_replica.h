/* What tests know about fake_replica.c. */
#pragma once

enum { FAKE_VOCABULARY = 5000, FAKE_CONTEXT = 1000000, EOS_ID = 4999, FAILING_ID = 4998, POISON_ID = 4997 };
