/* Says when a bound sheds a sandbox's load: in a notice, and for a minute in its status. */
#pragma once

#include "sandbox/core/registry.h"

/* Logs a `table-full` notice, at most once a minute for each kind. */
void overload_note(struct sandbox *sandbox, enum overload kind);

/* A count of zero means that no binding could be evicted. */
void overload_note_eviction(struct sandbox *sandbox, size_t count);

/* Counts a look-up that the daemon drops, with those that the hooks could not queue. */
void overload_drop_lookup(struct sandbox *sandbox);

/* Logs what has been counted in the slot since the last time. */
void overload_flush(struct sandbox *sandbox);

/* Appends a sentence for each kind that was met in the last minute. */
void overload_describe(const struct sandbox *sandbox, json_t *problems);
