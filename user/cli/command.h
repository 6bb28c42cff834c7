/* The commands. Each has a file, and one table in main.c drives dispatch and help. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

enum exit_status {
	EXIT_DONE = 0,
	EXIT_FAILED = 1,
	EXIT_USAGE = 2,  /* or a bad policy */
	EXIT_DENIED = 3, /* for --fail-on-deny */
};

struct command {
	const char *name;
	const char *summary;               /* one line, for the list of commands */
	const char *help;                  /* all that --help prints */
	int (*run)(int argc, char **argv); /* argv[0] is the command's name */
};

extern const struct command command_attach, command_check, command_detach, command_grant,
	command_lockdown, command_ls, command_reload, command_revoke, command_status,
	command_daemon, command_doctor, command_explain, command_import, command_run, command_tail,
	command_report, command_learn, command_presets, command_oci_runtime, command_oci_hook,
	command_ca, command_job, command_kept, command_env, command_ui, command_pending,
	command_approve, command_refuse, command_export;

/* Both return the exit status. command_misused() prints what was wrong and points to --help. */
int command_help(const struct command *command);
__attribute__((format(printf, 2, 3))) int command_misused(const struct command *command,
                                                          const char *format, ...);

/* Sends a request that changes a sandbox, prints the result, and returns the exit status. */
int command_change_sandbox(const char *method, const char *sandbox, const char *route,
                           const json_t *body, bool json);

/* Prints the error, and returns the exit status that goes with it. */
int command_failed(int result, const struct error *error);
