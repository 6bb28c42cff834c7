/* The options by which `tail` and `export` select events. */
#pragma once

#include "cli/options.h"

enum {
	OPTION_SINCE = OPTION_OWN,
	OPTION_VERDICT,
	OPTION_REASON,
	OPTION_AFTER_FILTER, /* the first number that such a command may use itself */
};

/* clang-format off */
#define FILTER_OPTIONS \
	{ "since", required_argument, NULL, OPTION_SINCE }, \
	{ "verdict", repeatable_argument, NULL, OPTION_VERDICT }, \
	{ "reason", repeatable_argument, NULL, OPTION_REASON }, \
	LABEL_OPTION
/* clang-format on */

/* A zeroed filter selects denials and notices. */
struct event_filter {
	const char *sandbox;        /* or NULL */
	json_t *selector;           /* or NULL */
	json_t *verdicts, *reasons; /* sets of words, or NULL for any */
	__u64 since;
	bool all; /* also `quiet` and `allow` */
};

/* Both print an error and return EXIT_USAGE for a bad argument. The first ignores other options.
 * The second follows the last option, and takes the labels and the sandbox's name. */
int event_filter_read_option(struct event_filter *filter, const struct command *command,
                             int option);
int event_filter_read_rest(struct event_filter *filter, const struct options *options, int argc,
                           char **argv);

bool event_filter_matches(const struct event_filter *filter, const json_t *event);

void event_filter_release(struct event_filter *filter);
