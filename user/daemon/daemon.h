/* Runs the daemon, one for each state directory, until it is stopped or, if on demand, idle. */
#pragma once

#include "shared/postern.h"
#include "util/error.h"

struct daemon_options {
	bool on_demand;       /* exit when no sandbox is left */
	const char *metrics;  /* the TCP address for metrics, or NULL */
	int ready_fd;         /* gets "ready\n", or why not; or -1 */
	__u64 min_ttl;        /* of a learned address */
	__u64 ask_wait;       /* of a request in ask mode, or zero for the default */
	__u64 usage_interval; /* or zero for the default */
	const char *ca;       /* an absolute path, or NULL for the host's own CA */
	json_t *proxy;        /* { "url", "auth_file" } for policies that name none; or NULL */
};

int daemon_run(const struct daemon_options *options, struct error *error);
