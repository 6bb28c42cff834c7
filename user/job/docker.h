/* What a job needs to know of the machine's Docker. A machine may have none. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

/* The processes dockerd and containerd, without those inside containers. The caller frees the list.
 */
int docker_daemons(json_t **pids, struct error *error);

bool docker_is_dockerd(pid_t pid);

/* Adds { "cgroup": PATH } to `targets`, and its init to `pids`, for each running container. Either
 * list may be NULL. -ESRCH means that one has just ended, so this is worth repeating. */
int docker_list_containers(json_t *targets, json_t *pids, struct error *error);

/* Adds a sentence for each of Docker's runtimes that does not use runc. */
int docker_add_runtime_gaps(json_t *gaps, struct error *error);
