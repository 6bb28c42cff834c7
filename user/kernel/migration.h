/* Takes pinned maps from an older layout to this one, while their sandboxes keep running.
 *
 * A map that has changed is copied to a new pin; the old and the new programs share all others.
 * Storing the new number in `settings` is the commit point. Before it, the copies are only drafts.
 * After it, the programs are replaced, and any daemon that finds that unfinished goes on with it.
 */
#pragma once

#include "kernel/layout.h"
#include "util/error.h"

/* Before loading: removes the copies that a daemon made and never committed. */
int migration_drop_drafts(const char *pins, __u32 layout, struct error *error);

/* After loading: does whatever is left to do, which is usually nothing. */
int migration_run(const char *pins, struct error *error);

/* Copies all entries from one map to another. With no lineage, the values stay as they are. */
int migration_copy(int from, int to, const struct lineage *lineage);
