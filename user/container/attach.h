/* The sandbox of one life of a container, for `oci-runtime` and `oci-hook`.
 *
 * `state` is the container's, as the OCI runtime specification defines it.
 */
#pragma once

#include "util/error.h"

/* Guards a container that has not started yet. */
int container_attach(const json_t *request, const json_t *state, struct error *error);

/* Hooks the links that it has gained since. -ENOENT if it has no sandbox. */
int container_scan_links(const json_t *state, struct error *error);

/* Ends the sandboxes of this container's past lives. One whose cgroup remains is left alone. */
int container_detach(const char *id, struct error *error);

/* Does whichever of the three is due, for an OCI hook at any stage. */
int container_run_hook(const json_t *request, const json_t *state, struct error *error);
