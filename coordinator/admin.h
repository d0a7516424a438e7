/* The coordinator's line to the `llm-cluster serve` that started it (proto/desk.h). Briefings come down it,
 * and the orders of those who hold an admin key go up. The coordinator decides nothing about an order but who
 * may give one. */
#pragma once

#include "coordinator/listener.h"
#include "proto/desk.h"

/* Acts on a briefing's directive. */
typedef bool Director(void *context, const Wire__Directive *directive, Error *err);

/* Starts as {0}, which has no line. */
typedef struct {
    Listener *listener;
    Director *direct;
    void *context;
    bool has_line;
    int line;
} Admin;

/* Finds the desk through the environment, if `serve` has named one there. A coordinator that replaces another
 * waits a moment for its first briefing. */
bool admin_open(Admin *admin, Listener *listener, Director *direct, void *context, Error *err);
void admin_close(Admin *admin);

/* Poll it, and call admin_advance. It is -1 where there is no line. */
int admin_descriptor(const Admin *admin);
void admin_advance(Admin *admin);

/* Passes the order on, or tells the sender why not. */
void admin_take_order(Admin *admin, Peer sender, Role role, Wire__Order *order);
