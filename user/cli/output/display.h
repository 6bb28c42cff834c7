/* Prints events for `tail`, with terminal control characters escaped. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

enum display_style {
	DISPLAY_PLAIN, /* one line each, with single spaces */
	DISPLAY_TABLE, /* aligned, in local time */
	DISPLAY_JSON,
};

enum display_column {
	COLUMN_SANDBOX,
	COLUMN_VERDICT,
	COLUMN_DESTINATION,
	COLUMN_REASON,
	COLUMN_PROCESS,
	COLUMN_COUNT,
};

struct display {
	FILE *out;
	enum display_style style;
	bool colour;
	int width; /* of the terminal */

	/* The state of DISPLAY_TABLE. Its columns widen as longer values arrive. */
	int widths[COLUMN_COUNT];
	int position, padding;
	char day[48];
};

void display_event(struct display *display, const json_t *event);
