/* The decision function, which gives the verdict on a destination. This header also compiles for
 * the host: the hooks run it over the BPF maps and `explain` over a compiled policy, so the two
 * cannot disagree. */
#pragma once

#include "shared/address.h"
#include "shared/portable.h"

/* The file that includes this header defines the table look-ups. The BPF programs pass NULL for
 * `tables`. */
struct tables;
static const struct prefix *tables_prefix(const struct tables *tables,
                                          const struct prefix_key *key);
static const struct class_page *tables_page(const struct tables *tables, __u64 id);
static struct learned *tables_learned(const struct tables *tables, const struct learned_key *key);
static bool tables_own_address(const struct tables *tables, const struct address *address);

INLINE const struct span *page_find(const struct class_page *page, __u32 service)
{
	for (__u32 i = 0; page && i < PAGE_SPANS && i < page->count; i++)
		if (service >= page->spans[i].first && service <= page->spans[i].last)
			return &page->spans[i];
	return NULL;
}

INLINE const struct span *class_find(const struct tables *tables, __u64 page, __u32 service)
{
	for (int depth = 0; page && depth < PAGE_DEPTH; depth++) {
		const struct span *span = page_find(tables_page(tables, page), service);

		if (!span || !span->page)
			return span;
		page = span->page;
	}
	return NULL;
}

INLINE void deny_by_rule(struct verdict *verdict, const struct span *span)
{
	/* The denial is quiet only if every matching deny rule is quiet. */
	verdict->quiet = span->denial == DENIAL_QUIET &&
	                 (verdict->quiet || verdict->reason != REASON_DENY_RULE);
	verdict->reason = REASON_DENY_RULE;
}

/* Records a more specific reason for a denial, unless a deny rule or an expiry already explains
 * it. */
INLINE void refine_reason(struct verdict *verdict, enum reason reason)
{
	if (verdict->reason != REASON_DENY_RULE && verdict->reason != REASON_EXPIRED)
		verdict->reason = reason;
}

/* Whether `until` is in the future. If it has passed, the reason becomes REASON_EXPIRED. */
INLINE bool still_live(struct decision *decision, __u64 until)
{
	if (until && until <= decision->question.now)
		refine_reason(&decision->verdict, REASON_EXPIRED);
	return until > decision->question.now;
}

/* Each step below is a global function. Otherwise the verifier would check each step again for
 * every length that the guard can have, and for every path through the steps before it. */

/* Returns the prefix length of the guarded range that holds the destination, or zero. The host's
 * own addresses are guarded too. */
GLOBAL int find_guard(const struct tables *tables, const struct decision *decision)
{
	if (!decision)
		return ADDRESS_BITS;

	struct address address = address_canonical(&decision->question.address);
	__u32 guard = guard_length(&address);

	return !guard && tables_own_address(tables, &address) ? ADDRESS_BITS : guard;
}

INLINE const struct prefix *prefix_find(const struct tables *tables,
                                        const struct question *question, __u32 max_length)
{
	struct address address = address_canonical(&question->address);
	struct prefix_key key = {
		.length = PREFIX_KEY_BITS + max_length,
		.table = PREFIX_TABLE(WORD_POLICY(question->word), address_is_ipv4(&address)),
	};

	__builtin_memcpy(key.words, address.words, sizeof(address.words));
	return tables_prefix(tables, &key);
}

/* Applies the longest prefix that is shorter than `limit`. Returns its length if another prefix
 * encloses it, or else zero. */
GLOBAL int apply_prefix(const struct tables *tables, struct decision *decision, __u32 guard,
                        __u32 limit)
{
	const struct prefix *prefix =
		decision ? prefix_find(tables, &decision->question, limit - 1) : NULL;

	if (!prefix)
		return 0;

	struct verdict *verdict = &decision->verdict;
	const struct span *span = class_find(tables, prefix->class, decision->question.service);

	if (span && span->denial) {
		deny_by_rule(verdict, span);
	} else if (prefix->allows && prefix->length >= guard) {
		refine_reason(verdict, REASON_PORT);
		if (span && still_live(decision, span->until[CHECK_NONE]) &&
		    span->until[CHECK_NONE] > verdict->until)
			verdict->until = span->until[CHECK_NONE];
	}
	return prefix->nested ? prefix->length : 0;
}

INLINE void apply_checks(struct decision *decision, const struct span *span, bool by_name)
{
	struct verdict *verdict = &decision->verdict;

	if (still_live(decision, span->until[CHECK_NONE])) {
		verdict->until = span->until[CHECK_NONE];
		return;
	}
	for (int check = CHECK_TLS; check < CHECK_COUNT; check++) {
		if (by_name && decision->question.check != check)
			continue;
		if (!still_live(decision, span->until[check]))
			continue;
		verdict->checks |= 1 << check;
		if (span->until[check] > verdict->until)
			verdict->until = span->until[check];
	}
}

INLINE struct learned_key learned_key_of(const struct question *question, __u64 name)
{
	return (struct learned_key){ .address = address_canonical(&question->address),
		                     .name = name,
		                     .epoch = WORD_EPOCH(question->word) };
}

/* Applies the address's entry in `learned` for one name, or the union of its entries if `name` is
 * zero. */
GLOBAL int apply_learned(const struct tables *tables, struct decision *decision, __u32 guard,
                         __u64 name)
{
	if (!decision)
		return 0;

	const struct question *question = &decision->question;
	struct verdict *verdict = &decision->verdict;
	struct learned_key key = learned_key_of(question, name);
	struct learned *learned = tables_learned(tables, &key);

	if (!learned)
		return 0;
	verdict->routes = learned->routed ? ROUTE_GATEWAY : 0; /* until apply_routes() */
	if (!key.name) {
		verdict->name = learned->name;
		if (verdict->until || verdict->reason == REASON_DENY_RULE ||
		    address_is_metadata(&key.address))
			return 0;
		learned->used = question->now;
	}
	if (guard ? learned->private : learned->allows)
		refine_reason(verdict, REASON_PORT);
	else if (verdict->reason == REASON_ADDRESS ||
	         (verdict->reason == REASON_PRIVATE && verdict->routes & ROUTE_PROXY))
		verdict->reason = REASON_NAME; /* a proxied name's address may be a stand-in */

	const struct span *span = class_find(
		tables, guard ? learned->private_class : learned->class, question->service);

	if (!span)
		return 0;
	if (question->open || still_live(decision, learned->expires))
		apply_checks(decision, span, key.name);
	if (!verdict->until && span->denial)
		deny_by_rule(verdict, span);
	return 0;
}

/* Finds the routes of the same entry. It is a step of its own, to save stack. */
GLOBAL int apply_routes(const struct tables *tables, struct decision *decision, __u64 name)
{
	if (!decision)
		return 0;

	struct learned_key key = learned_key_of(&decision->question, name);
	const struct learned *learned = tables_learned(tables, &key);

	if (!learned)
		return 0;

	const struct span *span = class_find(tables, learned->class, decision->question.service);

	decision->verdict.routes = span ? span->routes : 0;
	return 0;
}

/* Applies the name rules. Once the connection has presented a name, only that name's entry counts,
 * unless a rule allows the destination with no name check. */
INLINE void apply_names(const struct tables *tables, struct decision *decision, __u32 guard)
{
	struct verdict *verdict = &decision->verdict;

	apply_learned(tables, decision, guard, 0);
	if (!decision->question.name || !verdict->checks) {
		if (verdict->routes)
			apply_routes(tables, decision, 0);
		return;
	}
	*verdict =
		(struct verdict){ .name = decision->question.name, .reason = REASON_NAME_MISMATCH };
	apply_learned(tables, decision, guard, decision->question.name);
	if (verdict->routes)
		apply_routes(tables, decision, decision->question.name);
	if (verdict->reason == REASON_PORT)
		verdict->reason = REASON_NAME_MISMATCH;
}

/* Denies what the rules allow, if it does not take the route that it must. A direct connection to a
 * shared address passes until the name check has found its name. */
INLINE void enforce_routes(struct decision *decision)
{
	struct verdict *verdict = &decision->verdict;
	bool closed = verdict->routes & ROUTE_CLOSED;
	bool undecided = verdict->routes & ROUTE_SHARED && verdict->checks &&
	                 !decision->question.name && !decision->question.settled;

	if (!verdict->until || (!closed && (decision->question.steered || undecided ||
	                                    !(verdict->routes & ROUTE_GATEWAY))))
		return;
	verdict->until = verdict->checks = 0;
	verdict->reason = closed ? REASON_DENY_RULE : REASON_GATEWAY;
}

/* Fills in the verdict for a destination. Lockdown, deadline and budget come before this, and
 * audit mode after it. */
INLINE void decide_from_maps(const struct tables *tables, struct decision *decision)
{
	struct verdict *verdict = &decision->verdict;

	if (SERVICE_PROTO(decision->question.service) >= PROTO_OTHER) {
		*verdict = (struct verdict){ .reason = REASON_PROTOCOL };
		return;
	}

	__u32 guard = find_guard(tables, decision), limit = ADDRESS_BITS + 1;

	*verdict = (struct verdict){ .reason = guard ? REASON_PRIVATE : REASON_ADDRESS };
	for (int prefixes_seen = 0; limit && prefixes_seen <= ADDRESS_BITS; prefixes_seen++)
		limit = apply_prefix(tables, decision, guard, limit);
	if (verdict->reason == REASON_DENY_RULE)
		verdict->until = 0;
	apply_names(tables, decision, guard);
	enforce_routes(decision);

	/* Clients try QUIC alongside TCP and fall back to TCP, so this denial is quiet. */
	if (!verdict->until && verdict->reason == REASON_PORT &&
	    decision->question.service == SERVICE(PROTO_UDP, 443))
		verdict->quiet = true;
}

/* A wrapper for callers that have a separate question and verdict. */
INLINE void decide(const struct tables *tables, const struct question *question,
                   struct verdict *verdict)
{
	struct decision decision = { .question = *question };

	decide_from_maps(tables, &decision);
	*verdict = decision.verdict;
}
