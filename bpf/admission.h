/* A connection's course through the hooks: its verdict, its name check and its bytes. */
#pragma once

#include "common.h"

#define HTTPS_SERVICE SERVICE(PROTO_TCP, 443)
#define HTTP_SERVICE SERVICE(PROTO_TCP, 80)

/* A segment with more changes of name is dropped. Its retransmission goes on from there. */
#define NAMES_PER_SEGMENT 4

enum action {
	ACTION_REFUSE, /* end the connection */
	ACTION_DROP,   /* just this packet */
	ACTION_PASS,
	ACTION_INSPECT_AGAIN, /* a name has passed, and the segment may hold another */
};

INLINE bool admission_is_current(const struct admission *admission, const struct slot *slot,
                                 __u64 word)
{
	return admission->word == word && not_yet(admission->until) && not_yet(slot->deadline);
}

/* Takes a decision that has been started. */
INLINE void admission_evaluate(const struct admission *admission, struct decision *decision,
                               bool open)
{
	decision->question.open = open;
	decision->question.name = admission->name;
	decision->question.check = admission->check;
	evaluate(decision);
}

/* In audit mode a web connection is inspected even so, to log the very name that it is for. */
INLINE __u8 checks_of(const struct decision *decision)
{
	const struct verdict *verdict = &decision->verdict;
	__u32 service = decision->question.service;

	if (verdict->until)
		return verdict->checks;
	return verdict->name && (service == HTTPS_SERVICE || service == HTTP_SERVICE)
	               ? 1 << CHECK_TLS | 1 << CHECK_HTTP
	               : 0;
}

/* Caches a decision that does not block. A name check starts with a connection or never. */
INLINE void admission_grant(struct admission *admission, const struct decision *decision)
{
	if (admission->role == ROLE_TENTATIVE) {
		admission->checks = checks_of(decision);
		admission->logged_name = decision->verdict.name;
	} else if (decision->verdict.until && !decision->verdict.checks) {
		admission->checks = 0;
	}
	if (admission->role == ROLE_TENTATIVE || admission->role == ROLE_UNKNOWN)
		admission->role = ROLE_OUTBOUND;
	admission->audit_passed = !decision->verdict.until;
	admission->until = decision->verdict.until ?: FOREVER;
	admission->word = decision->question.word;
}

/* False if the packet is over the budget, and blocked for that. The decision says where it goes. */
INLINE bool admission_charge(struct admission *admission, struct slot *slot, __u32 size,
                             struct decision *decision, const struct process *process)
{
	if (budget_charge(slot, size))
		return true;
	if (decision->question.word & WORD_AUDIT) {
		__sync_fetch_and_add(&slot->sent, size);
		if (admission->over_budget_logged)
			return true;
		admission->over_budget_logged = true;
	}
	decision->verdict = (struct verdict){ .reason = REASON_BUDGET };
	return !report(decision, process, NULL);
}

OUTLINE void inspection_clear(struct inspection *inspection)
{
	__builtin_memset(inspection, 0, sizeof(*inspection));
}

/* Whether the connection's first event said all that the decision on its name does. */
OUTLINE bool admission_was_logged(const struct admission *admission,
                                  const struct decision *decision)
{
	bool readable = admission->name != NAME_UNREADABLE;
	__u8 usual = decision->question.service == HTTP_SERVICE ? CHECK_HTTP : CHECK_TLS;
	bool needs_other_check =
		admission->audit_passed && (!readable || admission->check != usual);

	return !verdict_blocks(&decision->verdict, decision->question.word) &&
	       admission->audit_passed == !decision->verdict.until && !needs_other_check &&
	       (!readable || admission->name == admission->logged_name);
}

/* False if the name blocks. An unreadable name ends the name check. */
INLINE bool admission_present(struct admission *admission, const struct inspection *inspection,
                              bool readable, struct decision *decision,
                              const struct process *process)
{
	admission->name = readable ? inspection->name : NAME_UNREADABLE;
	admission->check = inspection->check;
	admission_evaluate(admission, decision, true);
	if (!admission_was_logged(admission, decision))
		report(decision, process,
		       inspection->output.complete ? &inspection->output.name : NULL);
	if (verdict_blocks(&decision->verdict, decision->question.word))
		return false;
	admission_grant(admission, decision);
	if (admission->name == NAME_UNREADABLE)
		admission->checks = 0;
	return true;
}

/* Acts on what inspect_outgoing() found. Takes a decision that has been started. */
INLINE enum action admission_check_name(struct admission *admission,
                                        const struct inspection *inspection,
                                        enum inspect_result result, struct decision *decision,
                                        const struct process *process)
{
	if (result == INSPECT_OK)
		return ACTION_PASS;
	if (result == INSPECT_GAP)
		return ACTION_DROP;
	if (result == INSPECT_DONE)
		admission->checks = 0;
	else if (!admission_present(admission, inspection, result == INSPECT_NAME, decision,
	                            process))
		return ACTION_REFUSE;
	return admission->checks ? ACTION_INSPECT_AGAIN : ACTION_PASS;
}
