#pragma once

/* Seconds since an arbitrary start. Never goes back. */
double clock_seconds(void);
