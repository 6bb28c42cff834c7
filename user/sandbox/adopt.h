/* Taking over the sandboxes of an earlier daemon, from the pins and the state folder alone. */
#pragma once

#include "sandbox/core/registry.h"
#include "util/error.h"

/* Fails only on state from a newer Postern. A sandbox whose record is damaged is left enforcing. */
int adopt_all(struct error *error);

/* Taking over writes to the state folder. If that is full, a sandbox waits, enforcing. This tries
 * those again, and calls `resume` for each that it takes over. */
void adopt_postponed(void (*resume)(struct sandbox *sandbox));
size_t adopt_count_postponed(void);
