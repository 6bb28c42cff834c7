/* Prints the daemon's replies on standard output, with terminal control characters escaped. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"
#include "util/units.h"

/* Whether standard output is a terminal, and the user has not turned colour off. */
bool print_uses_colour(void);

/* Prints the JSON on one line. */
void print_json(const json_t *json);

PRINTF(1, 2) void print_line(const char *format, ...);

/* An indented label and its text, or nothing if the text is NULL. */
void print_field(const char *label, const char *text);

/* A field for each string of an array. */
void print_fields(const char *label, const json_t *texts);

/* Prints what a reload, a grant or a lockdown did to a sandbox. */
void print_change(const json_t *change);
void print_change_warnings(const json_t *change); /* on standard error */

/* The number under `key`, or zero. */
json_int_t json_count(const json_t *object, const char *key);

/* The object's "time_left", rounded up to a second; or "ended", or "-" if it has none. */
struct units_text time_left_format(const json_t *object);

/* The command of a `run` as a shell would take it, or NULL if the sandbox has none. The caller
 * frees it. */
char *command_format(const json_t *sandbox);

/* A sandbox's target, in a few words. The caller frees it. */
NOT_NULL char *target_format(const json_t *target);
