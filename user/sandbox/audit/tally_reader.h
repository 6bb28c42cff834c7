/* Collects the kernel's tallies: the first event of each at once, and its repeats when no hook can
 * be adding to it any more. That is why the counts add up exactly. */
#pragma once

#include "sandbox/core/registry.h"

/* Also collects what happened while no daemon ran. */
int sightings_start(struct error *error);
void sightings_stop(void);

/* Collects the tallies of the window before last, and opens the next. */
void sightings_tick(void);

/* Collects all of a sandbox whose hooks are off. */
void sightings_finish(const struct sandbox *sandbox);
