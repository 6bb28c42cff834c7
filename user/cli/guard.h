/* The sandbox of one life of a container, for `oci-runtime` and `oci-hook`.
 *
 * `state` is the container's, as the OCI runtime specification defines it.
 */
#pragma once

#include "cli/options.h"

#define GUARD_HELP                                                                                 \
	POLICY_HELP                                                                                \
	"  --watch             reload when a policy file changes\n\n"                              \
	"The annotation postern.policy=NAME puts /etc/postern/policies/NAME.yaml in the\n"         \
	"place of the -p files.\n"

/* Reads the options that both commands take, into a request for a sandbox. Returns NULL if the
 * command should end, with `options->status`. */
json_t *guard_read_options(struct options *options, int argc, char **argv);

/* Guards a container that has not started yet. */
int guard_begin(const json_t *request, const json_t *state, struct error *error);

/* Hooks the links that it has gained since. -ENOENT if it has no sandbox. */
int guard_confirm(const json_t *state, struct error *error);

/* Ends the sandboxes of this container's past lives. One whose cgroup remains is left alone. */
int guard_end(const char *id, struct error *error);
