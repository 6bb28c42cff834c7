/* Writing a policy as YAML, so that text from elsewhere stays text. */
#pragma once

#include "util/alloc.h"

/* A rule's canonical text as one YAML value, in quotes where YAML needs them. The one-line
 * mapping of a rule with options is YAML already. */
NOT_NULL char *yaml_rule(const char *text);

/* Formats any text as one YAML string, with the escapes of text_printable(). */
NOT_NULL char *yaml_scalar(const char *text);

/* Writes "# ..." and ends the line. Nothing in the arguments can end it sooner. */
PRINTF(2, 3) void yaml_comment(FILE *out, const char *format, ...);
