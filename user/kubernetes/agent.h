/* The agent: it installs the CNI plugin, answers it, and keeps the node's pods guarded. */
#pragma once

#include "kubernetes/cni_install.h"
#include "kubernetes/pod_sandbox.h"

struct agent_options {
	const char *node, *own_namespace, *own_name;
	struct cluster_dns dns;
	struct cni_setup cni;
	int ready_fd; /* gets "ready" once a new pod would not have to wait; or -1 */
};

/* Runs until SIGTERM or SIGINT, and leaves the plugin and the sandboxes in place. */
int agent_run(const struct agent_options *options, struct error *error);
