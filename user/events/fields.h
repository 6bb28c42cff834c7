/* Reading an event's fields for a summary. The event may come from any file, so none is trusted. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

/* Whether the event is of that sandbox, by name or id, and has the selector's labels. Either may be
 * NULL, for any. */
bool event_is_of(const json_t *event, const char *sandbox, const json_t *selector);

/* Whether it is an `allow` event with a period's connections and bytes, and not of a first use. */
bool event_is_usage(const json_t *event);

/* How many events the line stands for: so few that sums cannot overflow, and at least one unless it
 * is of usage. */
json_int_t field_count(const json_t *event);

/* A copy of the text, cut short past `limit` bytes; `otherwise` if there is none. */
NOT_NULL char *field_clipped(const json_t *event, const char *key, size_t limit,
                             const char *otherwise);

/* As in "a.test:22", "[::1]:53/udp" or "a.test (look-up)". The caller frees it. */
NOT_NULL char *field_destination(const json_t *event);

/* The entry that the hint says to allow, or NULL. */
const char *field_hinted_entry(const json_t *event);

/* As in "POST /a/b", with a long path cut short. The caller frees it. */
NOT_NULL char *field_request(const json_t *event);

/* What to do about a denial by the gateway that no rule would remove, as a constant phrase. NULL
 * for any other event. */
const char *field_advice(const json_t *event);

/* The names of the first few processes behind some events. A zeroed set is empty. */
#define MAX_PROGRAMS 4
struct programs {
	char *names[MAX_PROGRAMS];
};

void programs_add(struct programs *programs, const char *name); /* which may be NULL */
json_t *programs_json(const struct programs *programs);
void programs_clear(struct programs *programs);

/* An array's strings with commas between. The caller frees it. */
NOT_NULL char *texts_join(const json_t *texts);
