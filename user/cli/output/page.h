/* Prints a report for a terminal or as Markdown. Text from events is escaped in both. */
#pragma once

#include "util/alloc.h"

enum page_style {
	PAGE_PLAIN,
	PAGE_COLOUR,
	PAGE_MARKDOWN,
};

/* Takes what report_json() gives. `width` is the terminal's, or zero. */
void page_print(const json_t *report, enum page_style style, size_t width);
