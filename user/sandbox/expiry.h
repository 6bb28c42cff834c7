/* The ends of grants, deadlines and budgets. The kernel enforces them by itself; this logs them and
 * ends the connections that have gone quiet. */
#pragma once

#include "sandbox/core/registry.h"

/* Arms the sandbox's timer for the next end. */
void alarm_set(struct sandbox *sandbox);

/* Deals with every end that has come, and with a change whose cuts were never made. */
void alarm_check(struct sandbox *sandbox);
