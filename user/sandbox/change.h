/* Changes to a live sandbox. Those that need compiling take turns, and compile off the loop. */
#pragma once

#include "sandbox/core/registry.h"

enum change_kind {
	CHANGE_RELOAD,
	CHANGE_GRANT,
	CHANGE_REVOKE,
};

/* Takes over the report, which says what changed and is NULL after a failure. */
typedef void change_done(int result, json_t *report, const struct error *error, void *context);

struct change_order {
	enum change_kind kind;
	json_t *files;     /* of a reload: a source whose files replace the sandbox's; or NULL */
	struct rule grant; /* of a grant or revoke */
	__u64 duration;    /* of a grant */
	const struct api_peer *caller; /* NULL if the daemon changes it by itself */
	bool only_news;                /* log nothing if nothing changed */
	change_done *done;             /* or NULL */
	void *context;
};

/* Takes over the files and the grant. */
void change_submit(struct sandbox *sandbox, const struct change_order *order);

/* Returns a report. Lifting also clears a deadline that has passed. */
json_t *change_lockdown(struct sandbox *sandbox, bool on, const struct api_peer *caller);

void change_reload_all(void);
