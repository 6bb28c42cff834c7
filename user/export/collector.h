/* One OTLP/HTTP request at a time, and what the collector's answer means. */
#pragma once

#include "export/settings.h"

enum answer_kind {
	ANSWER_ACCEPTED,  /* wholly or in part */
	ANSWER_RETRY,     /* no answer, or 429, 502, 503 or 504 */
	ANSWER_TOO_LARGE, /* 413 */
	ANSWER_BAD_DATA,  /* 400 */
	ANSWER_REFUSED,   /* any other */
};

struct answer {
	enum answer_kind kind;
	long long rejected;   /* records, of a partial success */
	unsigned retry_after; /* seconds */
	char text[512];       /* for a message, free of header values; empty after a full success */
};

struct collector;

/* The settings must outlive it. */
int collector_open(const struct export_settings *settings, struct collector **collector,
                   struct error *error);

struct answer collector_post(struct collector *collector, const json_t *request);

void collector_close(struct collector **collector); /* for AUTO() */
