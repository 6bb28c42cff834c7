/* Keeps learned addresses within each sandbox's quota, and all within the kernel's table. What an
 * open connection relies on is never removed. */
#pragma once

#include "sandbox/core/registry.h"

/* Evicts the least recently used until one more binding fits. */
int quota_make_room(struct sandbox *sandbox);

void quota_remove_expired(struct sandbox *sandbox);
