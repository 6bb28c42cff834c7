/* Works on files with another user's rights. */
#pragma once

#include "util/alloc.h"

/* Calls `work` with those {"uid", "gid", "groups"} and no capabilities, and waits for it. With uid
 * zero, or NULL, it keeps this process's rights. After a failure, `work` was not called. */
int rights_call(const json_t *rights, void (*work)(void *context), void *context);
