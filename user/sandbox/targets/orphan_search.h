/* Finds orphans, and their targets. Only this daemon's own slots and records count as evidence, so
 * the hooks of another Postern on the host are left alone. */
#pragma once

#include "sandbox/core/registry.h"

/* Adds an orphan for each slot that could not be adopted, and for each record that has no slot. One
 * with no target left is erased, unless the search failed and may have missed some. */
int orphans_search(struct sandbox_manager *manager);
