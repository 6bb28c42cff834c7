/* Creates and deletes the sandbox for each start of a container, for `oci-runtime` and `oci-hook`.
 *
 * `state` is the container's state, as the OCI runtime specification defines it.
 */
#pragma once

#include "util/error.h"

/* Guards a container that has not started yet. */
int container_attach(const json_t *request, const json_t *state, struct error *error);

/* Hooks the links that the container has gained since container_attach(). Returns -ENOENT if it has
 * no sandbox. */
int container_scan_links(const json_t *state, struct error *error);

/* Deletes the sandboxes from this container's earlier starts, except any whose cgroup still
 * exists. */
int container_detach(const char *id, struct error *error);

/* Does whichever of the three is due, for an OCI hook at any stage. */
int container_run_hook(const json_t *request, const json_t *state, struct error *error);
