/* Names and name patterns, in canonical form. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define LABEL_MAX_LENGTH 63

/* Converts a name or pattern with no final dot to lower-case ASCII. The caller frees it. */
int name_parse(const char *text, char **name, struct error *error);

/* Is each label made of lower-case letters, digits, hyphens and underscores alone? */
bool name_is_plain(const char *name);

/* The public suffix right under which the pattern has a wildcard, or NULL. That of "*" is empty. */
const char *pattern_public_suffix(const char *pattern);

/* The end of the name that one party can register, such as example.co.uk; or else all of it. */
const char *name_site(const char *name);

/* A name that the pattern matches, and that no rule is likely to single out. A name gives itself.
 * The caller frees it. */
char *pattern_sample(const char *pattern);
