/* The agent's standard output: the daemon's events and the agent's own, a JSON line each.
 *
 * Writing never blocks. While the output is stalled the events wait in the daemon's log. The `seq`
 * of the last line that was written is kept in the state folder, and the next agent goes on there.
 */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "util/error.h"

struct output;

struct output_hooks {
	void (*event)(void *context, json_t *event); /* may change it before it is written */
	void (*connected)(void *context);            /* to a daemon, perhaps a new one */
	void *context;
};

int output_open(struct event_base *loop, const struct output_hooks *hooks, struct output **out,
                struct error *error);
void output_close(struct output *output); /* NULL is fine */

/* Starts to read the daemon's events. */
void output_follow(struct output *output);

void output_write(struct output *output, const json_t *event);
