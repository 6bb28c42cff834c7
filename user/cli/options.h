/* Reading options, and the POLICY flags that several commands share. */
#pragma once

#include <getopt.h>
#include <linux/types.h>
#include <stdbool.h>

#include "cli/command.h"
#include "util/error.h"

enum {
	OPTION_END = -1,
	OPTION_EXIT = -2, /* help or an error was printed */
	OPTION_ALLOW = 0x100,
	OPTION_DENY,
	OPTION_USE,
	OPTION_SECRET,
	OPTION_AUDIT,
	OPTION_ASK,
	OPTION_TIMEOUT,
	OPTION_AS_JSON,
	OPTION_LABEL,
	OPTION_COPY_LABEL,
	OPTION_OWN, /* the first number that a command may give an option of its own */
};

#define MAX_OPTIONS 32

/* In place of getopt's required_argument, for an option whose command uses every value. Any other
 * option takes one value, and a second, different one is a usage error. */
enum {
	repeatable_argument = optional_argument + 1
};

/* clang-format off */
#define POLICY_OPTIONS \
	{ "policy", repeatable_argument, NULL, 'p' }, \
	{ "allow", repeatable_argument, NULL, OPTION_ALLOW }, \
	{ "deny", repeatable_argument, NULL, OPTION_DENY }, \
	{ "use", repeatable_argument, NULL, OPTION_USE }, \
	{ "secret", repeatable_argument, NULL, OPTION_SECRET }, \
	{ "audit", no_argument, NULL, OPTION_AUDIT }, \
	{ "ask", no_argument, NULL, OPTION_ASK }, \
	{ "timeout", required_argument, NULL, OPTION_TIMEOUT }
#define JSON_OPTION { "json", no_argument, NULL, OPTION_AS_JSON }
#define LABEL_OPTION { "label", repeatable_argument, NULL, OPTION_LABEL }
#define COPY_LABEL_OPTION { "copy-label", repeatable_argument, NULL, OPTION_COPY_LABEL }
/* clang-format on */

#define POLICY_HELP                                                                                \
	"POLICY is any of these. Files and rules repeat. With none, nothing is allowed.\n"         \
	"  -p, --policy FILE   a policy file; - is standard input\n"                               \
	"  --allow ENTRY       allow a name or address: example.com, '*.example.com:22',\n"        \
	"                      10.0.5.7:5432\n"                                                    \
	"  --deny ENTRY        deny one, whatever else allows it\n"                                \
	"  --use PRESET        add a preset's rules\n"                                             \
	"  --secret NAME=HOST  keep the variable NAME from the sandbox, and put its\n"             \
	"                      value into requests to HOST, which still needs a rule\n"            \
	"  --audit             block nothing, and log what would be denied\n"                      \
	"  --ask               let a call to an unlisted name wait for 'postern approve'\n"        \
	"  --timeout DURATION  lock the sandbox down after that long: 90s, 10m, 1h30m\n"

#define COPY_LABEL_HELP                                                                            \
	"  --copy-label KEY    give the sandbox that label of the container's; repeats\n"

#define OCI_HELP                                                                                   \
	POLICY_HELP                                                                                \
	"  --watch             reload when a policy file changes\n" COPY_LABEL_HELP "\n"           \
	"A container's label or annotation postern.policy=NAME puts\n"                             \
	"/etc/postern/policies/NAME.yaml in the place of the -p files.\n"

#define SELECTOR_HELP                                                                              \
	"  --label KEY=VALUE   only sandboxes with this label; repeats, all must match\n"
#define JSON_HELP "  --json              print one JSON object\n"

struct options {
	const struct command *command;
	const struct option *known; /* ends with zeros; --help needs no entry */
	bool stop_at_operand;       /* for commands that end in another command */
	json_t *source;             /* what the POLICY flags said, for policy_load(); or NULL */
	const char *timeout;        /* or NULL */
	json_t *labels;             /* of LABEL_OPTION, or NULL */
	json_t *copy_labels;        /* the keys of COPY_LABEL_OPTION, or NULL */
	bool json;
	int status;                      /* the exit status, after OPTION_EXIT */
	const char *values[MAX_OPTIONS]; /* so far, of each of `known` that does not repeat */
};

/* The next option, as from getopt_long(). It deals with --help, the POLICY flags,
 * JSON_OPTION, the label options, and unknown and repeated options by itself. */
int options_next(struct options *options, int argc, char **argv);

/* Adds the POLICY flags to a request for a new sandbox, as "policy" and "timeout". */
void options_put_policy(const struct options *options, json_t *request);

/* Reads the options that `oci-runtime` and `oci-hook` take, into a request for a sandbox. Returns
 * NULL if the command should end, with `options->status`. */
json_t *options_read_oci(struct options *options, int argc, char **argv);

/* Prints an error and returns EXIT_USAGE, unless the text is a duration above zero. */
int options_check_duration(const struct options *options, const char *text);

/* Reads the value of --since. Prints an error and returns EXIT_USAGE if it is not a time. */
int options_read_since(const struct command *command, __u64 *timestamp);

void options_release(struct options *options); /* for AUTO() */
