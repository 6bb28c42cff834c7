/* The command line of `postern export`. `postern` checks it, and hands it to `postern-export`. */
#pragma once

#include "cli/event_filter.h"

struct export_options {
	const char *url, *cursor; /* or NULL */
	struct event_filter filter;
	__u64 retry_for; /* zero is for ever */
	bool no_follow, redact, skip_rejected;
};

/* Returns false if the command should end, with `status`. */
bool export_options_read(struct export_options *export, int argc, char **argv, int *status);

void export_options_release(struct export_options *export); /* for AUTO() */
