/* The per-connection steps that the cgroup hooks and the link hooks share: caching a verdict in a
 * `struct admission`, acting on the name check, and charging the byte budget. */
#pragma once

#include "common.h"

#define HTTPS_SERVICE SERVICE(PROTO_TCP, 443)
#define HTTP_SERVICE SERVICE(PROTO_TCP, 80)

/* A segment in which the name changes more often than this is dropped. Inspection resumes at the
 * same place in its retransmission. */
#define NAMES_PER_SEGMENT 4

/* What the link hook puts into tc_index of a SYN from a pod's node, for the cgroup hook. */
#define NODE_TAG(slot) (0xc000 | (slot))

enum action {
	ACTION_ABORT, /* end the connection */
	ACTION_DROP,  /* drop only this packet */
	ACTION_PASS,
	ACTION_REQUEUE,       /* on a link: handle this packet again later */
	ACTION_INSPECT_AGAIN, /* a name has passed, and the segment may hold another */
};

INLINE bool admission_is_current(const struct admission *admission, const struct slot *slot,
                                 __u64 word)
{
	return admission->word == word && in_future(admission->until) && in_future(slot->deadline);
}

/* Evaluates a destination with the name that the connection presented, if any. The caller has set
 * up `decision`, as with decision_start(). */
INLINE void admission_evaluate(const struct admission *admission, struct decision *decision,
                               bool open)
{
	decision->question.open = open;
	decision->question.name = admission->name;
	decision->question.check = admission->check;
	decision->question.steered = admission->steered;
	decision->question.settled = open && !admission->checks;
	evaluate(decision);
}

/* Returns the name checks to run on a new connection. Audit mode also inspects a denied connection
 * to port 80 or 443 of a learned address, so that the event has the name that the client asked
 * for. */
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

/* Caches a decision that does not block. Only a new connection can start a name check, because the
 * parsers need the stream from its first byte. */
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

/* Charges a packet to the budget, and returns false if the budget blocks it. `decision` supplies
 * the destination for the event. */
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

/* The name under which a connection's bytes are counted, which is that of its latest tally. */
INLINE __u64 admission_meter_name(const struct admission *admission)
{
	return admission->name && admission->name != NAME_UNREADABLE ? admission->name
	                                                             : admission->logged_name;
}

OUTLINE void inspection_clear(struct inspection *inspection)
{
	__builtin_memset(inspection, 0, sizeof(*inspection));
}

/* Whether an event for the decision on the presented name would only repeat the connection's first
 * event. */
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

/* Evaluates the name that the connection presented, and returns false if it is blocked. An
 * unreadable name ends the name check. The gateway routes a connection by its first name, so a
 * steered one may present no second. */
INLINE bool admission_apply_name(struct admission *admission, const struct inspection *inspection,
                                 bool readable, struct decision *decision,
                                 const struct process *process)
{
	if (admission->steered && admission->name)
		readable = false;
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

/* Turns the result of inspect_outgoing() into an action. The caller has set up `decision`. */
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
	else if (!admission_apply_name(admission, inspection, result == INSPECT_NAME, decision,
	                               process))
		return ACTION_ABORT;
	return admission->checks ? ACTION_INSPECT_AGAIN : ACTION_PASS;
}
