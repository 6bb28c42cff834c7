/* The one decision function. The hooks compile it over the BPF maps and the host over a compiled
 * policy, so `explain` and the kernel cannot disagree. */
#pragma once

#include "address.h"
#include "portable.h"

/* Whoever includes this file defines the tables. The kernel passes NULL. */
struct tables;
static const struct prefix *tables_prefix(const struct tables *tables,
                                          const struct prefix_key *key);
static const struct class_page *tables_page(const struct tables *tables, __u64 id);
static struct learned *tables_learned(const struct tables *tables, const struct learned_key *key);
static bool tables_own_address(const struct tables *tables, const struct address *address);

struct decision {
	const struct tables *tables;
	const struct question *question;
	struct verdict *verdict;
	union { /* one after the other, since the stack is small */
		struct prefix_key key;
		struct learned_key learned;
	};
	__u32 guard;
};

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
	/* One loud rule outweighs any quiet ones. */
	verdict->quiet = span->denial == DENIAL_QUIET &&
	                 (verdict->quiet || verdict->reason != REASON_DENY_RULE);
	verdict->reason = REASON_DENY_RULE;
}

/* A rule covers the destination on some service, so the denial has a nearer cause. */
INLINE void blame(struct verdict *verdict, enum reason reason)
{
	if (verdict->reason != REASON_DENY_RULE && verdict->reason != REASON_EXPIRED)
		verdict->reason = reason;
}

INLINE bool still_live(const struct decision *decision, __u64 until)
{
	if (until && until <= decision->question->now)
		blame(decision->verdict, REASON_EXPIRED);
	return until > decision->question->now;
}

/* Applies the longest prefix that is left, and steps out to the one that encloses it. */
static long apply_prefix(__u32 step, void *context)
{
	struct decision *decision = context;
	struct verdict *verdict = decision->verdict;
	const struct prefix *prefix = tables_prefix(decision->tables, &decision->key);

	(void)step;
	if (!prefix)
		return REPEAT_STOP;

	const struct span *span =
		class_find(decision->tables, prefix->class, decision->question->service);

	if (span && span->denial) {
		deny_by_rule(verdict, span);
	} else if (prefix->allows && prefix->length >= decision->guard) {
		blame(verdict, REASON_PORT);
		if (span && still_live(decision, span->until[CHECK_NONE]) &&
		    span->until[CHECK_NONE] > verdict->until)
			verdict->until = span->until[CHECK_NONE];
	}
	decision->key.length = PREFIX_KEY_BITS + prefix->length - 1;
	return prefix->nested ? REPEAT_AGAIN : REPEAT_STOP;
}

INLINE void apply_checks(const struct decision *decision, const struct span *span)
{
	const struct question *question = decision->question;
	struct verdict *verdict = decision->verdict;

	if (still_live(decision, span->until[CHECK_NONE])) {
		verdict->until = span->until[CHECK_NONE];
		return;
	}
	for (int check = CHECK_TLS; check < CHECK_COUNT; check++) {
		if (decision->learned.name && question->check != check)
			continue;
		if (!still_live(decision, span->until[check]))
			continue;
		verdict->checks |= 1 << check;
		if (span->until[check] > verdict->until)
			verdict->until = span->until[check];
	}
}

INLINE void apply_learned(const struct decision *decision, const struct learned *learned)
{
	struct verdict *verdict = decision->verdict;
	__u64 class = decision->guard ? learned->private_class : learned->class;
	const struct span *span = class_find(decision->tables, class, decision->question->service);

	if (decision->guard ? learned->private : learned->allows)
		blame(verdict, REASON_PORT);
	else if (verdict->reason == REASON_ADDRESS)
		verdict->reason = REASON_NAME;
	if (!span)
		return;
	if (decision->question->open || still_live(decision, learned->expires))
		apply_checks(decision, span);
	if (!verdict->until && span->denial)
		deny_by_rule(verdict, span);
}

/* With a presented name, only that name's entry counts, unless some rule needs no name at all. */
OUTLINE void apply_names(struct decision *decision)
{
	const struct question *question = decision->question;
	struct verdict *verdict = decision->verdict;
	struct learned_key *key = &decision->learned;

	*key = (struct learned_key){ .address = address_canonical(&question->address),
		                     .epoch = WORD_EPOCH(question->word) };

	struct learned *learned = tables_learned(decision->tables, key);

	if (!learned)
		return;
	verdict->name = learned->name;
	if (verdict->until || verdict->reason == REASON_DENY_RULE ||
	    address_is_metadata(&key->address))
		return;
	learned->used = question->now;

	for (int by_name = 0; learned && by_name < 2; by_name++) {
		apply_learned(decision, learned);
		if (by_name || !question->name || !verdict->checks)
			break;
		*verdict =
			(struct verdict){ .name = question->name, .reason = REASON_NAME_MISMATCH };
		key->name = question->name;
		learned = tables_learned(decision->tables, key);
	}
	if (key->name && verdict->reason == REASON_PORT)
		verdict->reason = REASON_NAME_MISMATCH;
}

OUTLINE void decision_start(struct decision *decision)
{
	const struct question *question = decision->question;
	struct address address = address_canonical(&question->address);

	decision->key.length = PREFIX_KEY_BITS + ADDRESS_BITS;
	decision->key.table = PREFIX_TABLE(WORD_POLICY(question->word), address_is_ipv4(&address));
	__builtin_memcpy(decision->key.words, address.words, sizeof(address.words));
	decision->guard = guard_length(&address);
	if (!decision->guard && tables_own_address(decision->tables, &address))
		decision->guard = ADDRESS_BITS;
}

/* Fills in the verdict for a destination. Lockdown, deadline and budget come before this, and
 * audit mode after it. */
INLINE void decide(const struct tables *tables, const struct question *question,
                   struct verdict *verdict)
{
	struct decision decision = { .tables = tables, .question = question, .verdict = verdict };

	if (SERVICE_PROTO(question->service) >= PROTO_OTHER) {
		*verdict = (struct verdict){ .reason = REASON_PROTOCOL };
		return;
	}
	decision_start(&decision);
	*verdict = (struct verdict){ .reason = decision.guard ? REASON_PRIVATE : REASON_ADDRESS };
	repeat(ADDRESS_BITS + 1, apply_prefix, &decision);
	if (verdict->reason == REASON_DENY_RULE)
		verdict->until = 0;
	apply_names(&decision);

	/* Clients try QUIC beside TCP, and fall back. */
	if (!verdict->until && verdict->reason == REASON_PORT &&
	    question->service == SERVICE(PROTO_UDP, 443))
		verdict->quiet = true;
}
