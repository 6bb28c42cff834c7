/* The host in an entry: a name, a pattern, an address or a prefix. */
#pragma once

#include "policy/rule.h"

/* After a success, the caller frees host->text. */
int host_parse(const char *text, struct host *host, struct error *error);

/* The prefixes that an address rule stands for. Returns how many there are; they have no text. */
size_t host_prefixes(const struct host *host, struct host prefixes[2]);

/* The address with all but its first `length` bits cleared. */
struct address prefix_mask(const struct address *address, unsigned length);

/* Does the prefix lie wholly inside a range of the private guard? */
bool prefix_is_guarded(const struct host *prefix);

/* The prefix length of that range, or zero. */
unsigned prefix_guard_length(const struct host *prefix);
