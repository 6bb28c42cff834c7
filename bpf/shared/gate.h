/* The steps around the decision function. Before it comes the gate: the sandbox-wide checks of
 * lockdown, deadline and byte budget, which no rule overrides. After it, audit mode turns a verdict
 * into an outcome. This header also compiles for the host. */
#pragma once

#include "shared/portable.h"
#include "shared/postern.h"

/* If the sandbox may send nothing at all, writes a denial to `verdict` and returns true. */
INLINE bool gate_shut(const struct slot *slot, __u64 word, __u64 now, struct verdict *verdict)
{
	__u8 reason;

	if (!word || word & WORD_LOCKDOWN)
		reason = REASON_LOCKDOWN;
	else if (now >= slot->deadline)
		reason = REASON_DEADLINE;
	else if (slot->exhausted >= slot->budget)
		reason = REASON_BUDGET;
	else
		return false;
	*verdict = (struct verdict){ .reason = reason };
	return true;
}

INLINE bool denied_by_gate(const struct verdict *verdict)
{
	return !verdict->until &&
	       (verdict->reason == REASON_LOCKDOWN || verdict->reason == REASON_DEADLINE ||
	        verdict->reason == REASON_BUDGET);
}

/* Gives the verdict on inbound traffic. Rules do not apply to it: only the gate and the policy's
 * `inbound` setting do. */
INLINE void gate_inbound(const struct slot *slot, __u64 word, __u64 now, struct verdict *verdict)
{
	if (!gate_shut(slot, word, now, verdict))
		*verdict = (struct verdict){ .until = word & WORD_NO_INBOUND ? 0 : FOREVER,
			                     .reason = REASON_INBOUND };
}

/* The word for gate_inbound(). `inbound: deny` does not apply to a pod's node. */
INLINE __u64 word_for_caller(__u64 word, bool from_node)
{
	return from_node && word & WORD_POD ? word & ~(__u64)WORD_NO_INBOUND : word;
}

/* Whether a verdict is enforced. Audit mode lets every denial pass except lockdown and deadline. */
INLINE bool verdict_blocks(const struct verdict *verdict, __u64 word)
{
	return !verdict->until && (!(word & WORD_AUDIT) || verdict->reason == REASON_LOCKDOWN ||
	                           verdict->reason == REASON_DEADLINE);
}

INLINE enum outcome verdict_outcome(const struct verdict *verdict, __u64 word)
{
	if (verdict->until)
		return OUTCOME_ALLOW;
	if (verdict->quiet)
		return OUTCOME_QUIET;
	return verdict_blocks(verdict, word) ? OUTCOME_DENY : OUTCOME_WOULD_DENY;
}

/* Builds the key under which equal events are counted. The caller adds the sandbox and the
 * window. */
INLINE struct tally_key tally_key_of(const struct decision *decision, const struct process *process)
{
	const struct question *question = &decision->question;
	const struct verdict *verdict = &decision->verdict;
	bool inspected = question->name && !verdict->until;
	bool named = question->name && question->name != NAME_UNREADABLE;

	return (struct tally_key){
		.address = question->address,
		.name = named ? question->name : verdict->name,
		.service = question->service,
		.pid = process && !verdict->until ? process->pid : 0,
		.outcome = verdict_outcome(verdict, question->word),
		.reason = verdict->until ? 0 : verdict->reason,
		.inspected = inspected,
		.presented = inspected && named ? question->check : CHECK_NONE,
	};
}

/* Charges bytes to the budget. Returns false if they do not fit, and for every later packet until
 * the budget is raised. */
INLINE bool budget_charge(struct slot *slot, __u64 size)
{
	__u64 budget = slot->budget;

	if (slot->exhausted >= budget)
		return false;
	if (__sync_fetch_and_add(&slot->sent, size) + size <= budget)
		return true;
	__sync_fetch_and_add(&slot->sent, -size);
	slot->exhausted = budget;
	return false;
}
