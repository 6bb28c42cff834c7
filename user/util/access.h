/* What the kernel would let another process do with a file. */
#pragma once

#include "util/process.h"

/* `wanted` is one of R_OK, W_OK and X_OK. Gives 1, 0 or a negative errno. It goes by the mode and
 * the access ACL of that one file, whose owner can always change them, and knows of no LSM. */
int access_is_granted(const struct credentials *who, const char *path, int wanted);
