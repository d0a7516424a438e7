/* Sends `serve` an order, and follows it to its end. */
#pragma once

#include "common/settings/settings.h"
#include "proto/wire.h"

/* The order carries those of the settings in `which` that the user gave. Without --key-file it goes to the
 * desk on this host if there is one, and otherwise through the coordinator. Ctrl-C calls it off, and a second
 * one stops waiting. */
bool order_give(Wire__Order__Verb verb, const Settings *settings, SettingSet which, Error *err);
