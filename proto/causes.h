/* Words of a worker's failure that the coordinator knows, and may pass on to clients. */
#pragma once

#define CAUSE_STEP_OVERDUE "A rank is frozen or cut off; if steps really take this long, raise --step-timeout"
