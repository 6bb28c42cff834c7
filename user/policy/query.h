/* What `explain` is asked, and its answer. */
#pragma once

#include "policy/ruleset.h"

#define QUERY_METHOD_SIZE 32
#define QUERY_TARGET_SIZE 8192

struct query {
	char name[NAME_SIZE]; /* empty if an address was asked for */
	struct address address;
	bool has_address, own_address;
	__u32 service;
	const struct search_list *search; /* or NULL */
	bool as_is;                       /* the name is known to resolve with no search domain */
	char method[QUERY_METHOD_SIZE];   /* empty unless one was given */
	char target[QUERY_TARGET_SIZE];   /* a URL's path and query, or empty */
};

/* Reads NAME or ADDRESS, with :PORT, :PORT/udp or /icmp, or [METHOD] URL. The default is TCP
 * 443. */
int query_parse(const char *text, struct query *query, struct error *error);

/* Sets own_address by the interfaces of this network namespace. */
int query_mark_own(struct query *query, struct error *error);

/* An object with "verdict" (allow, deny or would-deny), "proto" and "notes", and where they apply
 * "name", "full_name", "addr", "port", "reason", "quiet", "rule", "origin", "held_by", "checks",
 * "hint", "method", "path", "detail", "decrypted" and "proxied". */
json_t *query_answer(const struct query *query, const struct policy *policy,
                     const struct ruleset *ruleset, __u64 now);
