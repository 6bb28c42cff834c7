/* Answers a request of ask mode, for `approve` and `refuse`. */
#pragma once

#include <stdbool.h>

struct answer {
	const char *sandbox, *entry;
	const char *duration; /* or NULL for the daemon's default */
	bool refuses, saves, json;
};

/* These print what was done, and return the exit status. */
int answer_send(const struct answer *answer);

/* Shows each request as it comes, and reads one key for it, until the user quits. */
int answer_by_keys(const char *duration);
