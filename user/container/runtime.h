/* The command line of an OCI runtime (runc, crun or runsc), and further calls to the same one. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

enum runtime_verb {
	RUNTIME_OTHER, /* starts no container */
	RUNTIME_CREATE,
	RUNTIME_START, /* or restore: both start a created container */
	RUNTIME_RUN,
	RUNTIME_DELETE,
	RUNTIME_EXEC,
};

/* A parsed command line. It points into the words that it was parsed from. */
struct runtime {
	const char *const *words; /* the program, global options, the verb, the rest, and NULL */
	size_t count, verb_at;
	enum runtime_verb verb;
	const char *id;               /* NULL for RUNTIME_OTHER */
	const char *log, *log_format; /* or NULL */
	const char *bundle, *config;  /* options of `create` and `run`, or NULL */
	const char *process;          /* the option of `exec`, or NULL */
	size_t process_at;            /* the word that holds it */
	bool detach, keep;            /* options of `run` */
};

/* Refuses a verb that it does not know, since that might start a container. Even then,
 * runtime_report_error() can be used. */
int runtime_parse(const char *const words[], struct runtime *runtime, struct error *error);

/* Both run the command as it was given. runtime_call() returns its exit status. */
int runtime_call(const struct runtime *runtime, struct error *error);
int runtime_exec(const struct runtime *runtime, struct error *error);

/* Runs `create` with the options of a `run`. Returns the exit status. */
int runtime_create(const struct runtime *runtime, struct error *error);

int runtime_state(const struct runtime *runtime, json_t **state, struct error *error);
int runtime_start(const struct runtime *runtime, struct error *error);
int runtime_signal(const struct runtime *runtime, int number, struct error *error);
int runtime_destroy(const struct runtime *runtime, struct error *error);

/* Prints the error on standard error, and in the log where the engine looks for the reason of a
 * failure. */
void runtime_report_error(const struct runtime *runtime, const struct error *error);
