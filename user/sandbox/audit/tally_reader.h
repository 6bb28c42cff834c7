/* Reads the kernel's tallies. A tally counts equal verdicts within one window. Its first verdict is
 * logged at once, and the repeats when its window is over and no hook can be adding to it. That is
 * why the counts add up exactly. */
#pragma once

#include "sandbox/core/registry.h"

/* Also reads what happened while no daemon ran. */
int tally_reader_start(struct sandbox_manager *manager, struct error *error);
void tally_reader_stop(struct sandbox_manager *manager);

/* Opens the next window, and starts to collect the tallies of the one before last. */
void tally_reader_tick(struct sandbox_manager *manager);

/* Collects all tallies of a sandbox whose hooks are off. */
void tally_reader_finish(const struct sandbox *sandbox);
