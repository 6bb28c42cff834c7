/* What keeps a sandbox closed when its command may make mount namespaces (`run --nested`).
 *
 * The kernel locks the mounts that a user namespace inherits, so they cannot be removed, made
 * writable or left out of a bind mount. Two things remain: renaming a mount point, and mounting a
 * new proc or sysfs. Both functions are for init, while it is root and has set up the other mounts.
 */
#pragma once

#include "launch/launch.h"

/* Keeps each of `paths`, an array, in place. A process can rename what is not a mount point in its
 * own namespace, and so move a masked socket into a directory that it has bound without the mask.
 * So each directory on the way in which the user could rename becomes read-only. Its subdirectories
 * stay writable. */
int nested_pin_paths(const struct launch *launch, const json_t *paths, struct error *error);

/* uid 0 owns the kernel's settings in every proc and sysfs. The kernel refuses a user namespace a
 * writable one unless a writable one is already mounted with nothing masked, even out of sight.
 * This tries both, and fails unless they are refused. */
int nested_check_kernel_mounts(struct error *error);
