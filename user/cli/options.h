/* Reading options, and the POLICY flags that several commands share. */
#pragma once

#include <getopt.h>
#include <stdbool.h>

#include "cli/command.h"
#include "util/error.h"

enum {
	OPTION_END = -1,
	OPTION_EXIT = -2, /* help or a complaint was printed */
	OPTION_ALLOW = 0x100,
	OPTION_DENY,
	OPTION_USE,
	OPTION_AUDIT,
	OPTION_OWN, /* the first number that a command may give an option of its own */
};

/* clang-format off */
#define POLICY_OPTIONS \
	{ "policy", required_argument, NULL, 'p' }, \
	{ "allow", required_argument, NULL, OPTION_ALLOW }, \
	{ "deny", required_argument, NULL, OPTION_DENY }, \
	{ "use", required_argument, NULL, OPTION_USE }, \
	{ "audit", no_argument, NULL, OPTION_AUDIT }
/* clang-format on */

#define POLICY_HELP                                                                                \
	"POLICY is any of these. All repeat. With none, nothing is allowed.\n"                     \
	"  -p, --policy FILE   a policy file; - is standard input\n"                               \
	"  --allow ENTRY       allow a name or address: example.com, '*.example.com:22',\n"        \
	"                      10.0.5.7:5432\n"                                                    \
	"  --deny ENTRY        deny one, whatever else allows it\n"                                \
	"  --use PRESET        add a preset's rules\n"                                             \
	"  --audit             block nothing, and log what would be denied\n"

struct options {
	const struct command *command;
	const struct option *known; /* ends with zeros; --help needs no entry */
	bool stop_at_operand;       /* for commands that end in another command */
	json_t *source;             /* what the POLICY flags said, for policy_load(); or NULL */
	int status;                 /* the exit status, after OPTION_EXIT */
};

/* The next option, as from getopt_long(). It deals with --help, the POLICY flags and unknown
 * options by itself. */
int options_next(struct options *options, int argc, char **argv);

void options_release(struct options *options); /* for AUTO() */
