/* Migrates pinned maps from an older layout to this one, while their sandboxes keep running.
 *
 * A map that has changed is copied to a new pin; the old and the new programs share all others.
 * Storing the new layout number in `settings` is the commit point. Until then the copies are
 * drafts, which the next daemon discards. After it, the daemon replaces the attached programs. If
 * it dies first, the next daemon finishes that. */
#pragma once

#include "kernel/layout.h"
#include "util/error.h"

/* Call before loading the programs. Removes the copies that an earlier daemon made and never
 * committed. */
int migration_drop_drafts(const char *pins, __u32 layout, struct error *error);

/* Call after loading the programs. Starts or resumes a migration, if one is needed. */
int migration_run(const char *pins, struct error *error);

/* Copies all entries from one map to another. With no lineage, the values stay as they are. */
int migration_copy(int from, int to, const struct lineage *lineage);
