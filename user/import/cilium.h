/* What the parts of the Cilium reader share. */
#pragma once

#include "import/importer.h"

/* The names that a workload may look up. Cilium opens a name's addresses only when its DNS proxy
 * has passed the answer. */
struct cilium_dns {
	struct hosts patterns;
	bool limited;    /* there is a rules.dns, so only `patterns` resolve */
	bool names_used; /* a name has been allowed */
};

/* cilium_dns.c */

/* Reads one { matchName } or { matchPattern }. */
void cilium_read_selector(struct import *import, const char *where, const json_t *item, bool deny,
                          struct hosts *hosts);

/* Adds the rules.dns of one element of egress. */
void cilium_read_dns(struct import *import, const char *where, const json_t *rule,
                     struct cilium_dns *dns);

/* Replaces each name and pattern among `peers` by the part of it that may be looked up. */
void cilium_keep_resolvable(struct import *import, const char *where, struct cilium_dns *dns,
                            struct hosts *peers);
void cilium_dns_clear(struct cilium_dns *dns); /* for AUTO() */

/* cilium_rule.c: reads one element of egress, or of egressDeny if `dns` is NULL. */
void cilium_read_rule(struct import *import, const char *where, json_t *rule,
                      struct cilium_dns *dns);
