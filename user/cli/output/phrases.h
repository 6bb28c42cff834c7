/* The wording that all forms of a report share. Each takes a part of what report_json() gives, and
 * the caller frees the result. None is escaped. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

/* Events may be missing, or traffic may have gone around the hooks. */
bool report_is_in_doubt(const json_t *report);
bool report_is_partial(const json_t *report);

/* Whether a sandbox has anything on a side, which is "denials" or "allowed". */
bool report_has_side(const json_t *sandbox, const char *side);

/* Whether its bytes were logged in several steps of its timeline. Those of a short run all come at
 * its end, and a chart of that would mislead. */
bool report_sent_over_time(const json_t *sandbox);

/* As in "9 denied", of a report or one of its sandboxes. */
NOT_NULL char *phrase_denials(const json_t *object);

/* As in "1.5MiB sent, 3 connections". */
NOT_NULL char *phrase_usage(const json_t *object);

/* A row's destination, with its request if it has one. */
NOT_NULL char *phrase_destination(const json_t *row);

/* A denial's reason, or the rule that allowed. This one is not to be freed. */
const char *phrase_cause(const json_t *row);

/* What a side of a sandbox has no row for, or NULL. */
char *phrase_unlisted(const json_t *sandbox, const char *side);

/* A sandbox's rules to add, as YAML. */
NOT_NULL char *phrase_rules_to_add(const json_t *sandbox);
