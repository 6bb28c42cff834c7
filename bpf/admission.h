/* A connection's course through the hooks: its verdict, its name check and its bytes. */
#pragma once

#include "common.h"

#define HTTPS_SERVICE SERVICE(PROTO_TCP, 443)
#define HTTP_SERVICE SERVICE(PROTO_TCP, 80)

/* A segment with more changes of name is dropped. Its retransmission goes on from there. */
#define NAMES_PER_SEGMENT 4

enum fate {
	FATE_REFUSE, /* end the connection */
	FATE_DROP,   /* just this packet */
	FATE_PASS,
	FATE_INSPECT_AGAIN, /* a name has passed, and the segment may hold another */
};

INLINE bool admission_is_current(const struct admission *admission, const struct slot *slot,
                                 __u64 word)
{
	return admission->word == word && not_yet(admission->until) && not_yet(slot->deadline);
}

/* Takes a ruling that has been started. */
INLINE void admission_judge(const struct admission *admission, struct ruling *ruling, bool open)
{
	ruling->question.open = open;
	ruling->question.name = admission->name;
	ruling->question.check = admission->check;
	judge(ruling);
}

/* In audit mode a web connection is inspected even so, to log the very name that it is for. */
INLINE __u8 checks_of(const struct ruling *ruling)
{
	const struct verdict *verdict = &ruling->verdict;
	__u32 service = ruling->question.service;

	if (verdict->until)
		return verdict->checks;
	return verdict->name && (service == HTTPS_SERVICE || service == HTTP_SERVICE)
	               ? 1 << CHECK_TLS | 1 << CHECK_HTTP
	               : 0;
}

/* Caches a ruling that does not block. A name check starts with a connection or never. */
INLINE void admission_grant(struct admission *admission, const struct ruling *ruling)
{
	if (admission->role == ROLE_TENTATIVE) {
		admission->checks = checks_of(ruling);
		admission->guess = ruling->verdict.name;
	} else if (ruling->verdict.until && !ruling->verdict.checks) {
		admission->checks = 0;
	}
	if (admission->role == ROLE_TENTATIVE || admission->role == ROLE_UNKNOWN)
		admission->role = ROLE_OUTBOUND;
	admission->waved = !ruling->verdict.until;
	admission->until = ruling->verdict.until ?: FOREVER;
	admission->word = ruling->question.word;
}

/* False if the packet is over the budget, and blocked for that. The ruling says where it goes. */
INLINE bool admission_pay(struct admission *admission, struct slot *slot, __u32 size,
                          struct ruling *ruling, const struct process *process)
{
	if (budget_charge(slot, size))
		return true;
	if (ruling->question.word & WORD_AUDIT) {
		__sync_fetch_and_add(&slot->sent, size);
		if (admission->spent)
			return true;
		admission->spent = true;
	}
	ruling->verdict = (struct verdict){ .reason = REASON_BUDGET };
	return !report(ruling, process, NULL);
}

OUTLINE void inspection_clear(struct inspection *inspection)
{
	__builtin_memset(inspection, 0, sizeof(*inspection));
}

/* Whether the connection's first event said all that the ruling on its name does. */
OUTLINE bool admission_was_logged(const struct admission *admission, const struct ruling *ruling)
{
	bool readable = admission->name != NAME_UNREADABLE;
	__u8 usual = ruling->question.service == HTTP_SERVICE ? CHECK_HTTP : CHECK_TLS;
	bool needs_other_check = admission->waved && (!readable || admission->check != usual);

	return !verdict_blocks(&ruling->verdict, ruling->question.word) &&
	       admission->waved == !ruling->verdict.until && !needs_other_check &&
	       (!readable || admission->name == admission->guess);
}

/* False if the name blocks. An unreadable name ends the name check. */
INLINE bool admission_present(struct admission *admission, const struct inspection *inspection,
                              bool readable, struct ruling *ruling, const struct process *process)
{
	admission->name = readable ? inspection->name : NAME_UNREADABLE;
	admission->check = inspection->check;
	admission_judge(admission, ruling, true);
	if (!admission_was_logged(admission, ruling))
		report(ruling, process,
		       inspection->reading.complete ? &inspection->reading.name : NULL);
	if (verdict_blocks(&ruling->verdict, ruling->question.word))
		return false;
	admission_grant(admission, ruling);
	if (admission->name == NAME_UNREADABLE)
		admission->checks = 0;
	return true;
}

/* Acts on what inspect_outgoing() found. Takes a ruling that has been started. */
INLINE enum fate admission_check_name(struct admission *admission,
                                      const struct inspection *inspection, enum finding finding,
                                      struct ruling *ruling, const struct process *process)
{
	if (finding == FINDING_CLEAN)
		return FATE_PASS;
	if (finding == FINDING_GAP)
		return FATE_DROP;
	if (finding == FINDING_DONE)
		admission->checks = 0;
	else if (!admission_present(admission, inspection, finding == FINDING_NAME, ruling,
	                            process))
		return FATE_REFUSE;
	return admission->checks ? FATE_INSPECT_AGAIN : FATE_PASS;
}
