/* Rows of text in aligned columns, made safe for a terminal. */
#pragma once

#include "util/alloc.h"

struct grid {
	const char *align; /* a letter for each column: l for left, r for right */
	char **cells;
	size_t count;
};

/* Adds the next cell. Rows fill from left to right. */
PRINTF(2, 3) void grid_add(struct grid *grid, const char *format, ...);

/* Adds a cell for each of the words, which spaces separate. */
void grid_add_heading(struct grid *grid, const char *words);

void grid_print(const struct grid *grid, const char *indent);
void grid_release(struct grid *grid); /* for AUTO() */
