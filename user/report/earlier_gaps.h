/* The coverage gaps that were logged before a report's window, of sandboxes that lived on into it.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "util/alloc.h"

/* The notices of gaps among a sandbox's events have these. Release 0.1.0 gave no kind, and logged
 * only those of links. The caller frees them. */
NOT_NULL char *gap_kind(const json_t *notice);
NOT_NULL char *gap_sentence(const json_t *notice);
#define MAX_GAPS_PER_SANDBOX 16

/* `earlier` is an object that holds, for each sandbox that has not ended, its notices by kind.
 * False means that there was no room for this event. */
bool earlier_gaps_note(json_t *earlier, const json_t *event);

/* Visits the notices of gaps and ends in those rotated files of the log that were last written
 * before `since`. It parses no other line. Damage there is passed over, since it hides no event of
 * the window. */
void earlier_gaps_skim(const char *log, __u64 since,
                       void (*visit)(const json_t *event, void *context), void *context);
