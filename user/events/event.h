/* Events, and the JSON that stands for them. */
#pragma once

#include <jansson.h>

#include "shared/postern.h"

/* The sandbox that an event is about. */
struct subject {
	__u32 id;
	char *name;
	json_t *labels; /* or NULL */
	bool had_gap; /* in its coverage. Its events say so, since the notice may be rotated away */
};

/* Something was allowed or denied. Pointers may be NULL. */
struct decision_event {
	__u64 time; /* of clock_now() */
	enum outcome outcome;
	enum reason reason;
	bool lookup; /* of a name, so there is no service */
	__u32 service;
	const char *name;
	const char *dialled; /* the name that led to the address, if `name` is another one */
	const char *via;     /* the name whose service record points to `name` */
	json_t *other_names; /* that the sandbox had also resolved to the address */
	const struct address *address;
	const struct process *process;
	const char *presented;     /* the word for a check */
	const char *method, *path; /* of a request that the gateway judged */
	const char *detail;        /* what the reason leaves unsaid, as a phrase */
	const char *rule, *hint;
	__u64 count;
};

struct id_text {
	char text[9];
};
struct id_text subject_id_text(__u32 id);

const char *outcome_word(enum outcome outcome);

/* A bit of its own for each value of the field `verdict`, and zero for any other word. */
unsigned event_verdict_bit(const char *word);

/* Formats a time of clock_now() as a UTC timestamp. */
json_t *event_time(__u64 time);

json_t *event_of_decision(const struct subject *subject, const struct decision_event *event);

/* `notice` is one word. The subject is NULL for a notice about the daemon. */
json_t *event_of_notice(const struct subject *subject, const char *notice, const char *message);
