/* The expiry of grants, deadlines and budgets. The kernel enforces them by itself; this logs them
 * and aborts the idle connections that they allowed. */
#pragma once

#include "sandbox/core/registry.h"

/* Arms the sandbox's timer for the next expiry. */
void expiry_arm(struct sandbox *sandbox);

/* Deals with every expiry that has come, and cuts connections if a change left that undone. */
void expiry_check(struct sandbox *sandbox);
