/* Which folders `run` hides, so that the command cannot read a file with a secret. */
#pragma once

#include "launch/launch.h"

/* A mount on a file is lost when the file is replaced by rename, as Vault Agent does. So this adds
 * to `launch->hidden` each of `files`, an array of absolute paths, and its folder, and the folder
 * of what it links to. It returns -EINVAL if the command needs one of those. */
int hidden_add(struct launch *launch, const json_t *files, struct error *error);
