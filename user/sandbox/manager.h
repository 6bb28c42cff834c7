/* Starts and stops this module, and does its periodic work. */
#pragma once

#include <event2/event.h>

#include "shared/postern.h"
#include "util/error.h"

/* The period of the work, and of the tallies' windows. A repeat is logged within two. */
#define UPKEEP_TICK (SECOND * 2 / 5)

/* `least_life` is that of a learned address. */
int upkeep_start(struct event_base *loop, __u64 least_life, struct error *error);

/* Sandboxes stay as they are, for the next daemon. */
void upkeep_stop(void);
