/* The `node` role: supervises the daemon and the agent, and takes over from and hands over to the
 * other Postern pods of its node. */
#pragma once

#include <linux/types.h>

#include "kubernetes/cni_install.h"

struct node_options {
	const char *pod;

	/* Both begin with the program's path, and have it write "ready" to descriptor 3. */
	char **daemon_argv, **agent_argv;

	__u64 linger; /* how long it may go on after SIGTERM */
	bool remove;  /* take Postern off the node instead */
	const struct cni_setup *cni;
};

int node_run(const struct node_options *options, struct error *error);

/* The probes, which run in the same pod. */
int node_probe(const char *pod, bool only_alive, struct error *error);
