/* What comes before the decision function and after it: lockdown, deadline and budget, then audit
 * mode. For the kernel and the host. */
#pragma once

#include "shared/portable.h"
#include "shared/postern.h"

/* Denies, and says so, if the sandbox may send nothing at all. */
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

/* No rule decides about a caller from outside: only the gate and `inbound`. */
INLINE void gate_inbound(const struct slot *slot, __u64 word, __u64 now, struct verdict *verdict)
{
	if (!gate_shut(slot, word, now, verdict))
		*verdict = (struct verdict){ .until = word & WORD_NO_INBOUND ? 0 : FOREVER,
			                     .reason = REASON_INBOUND };
}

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

/* What makes events equal, but for their sandbox and window. */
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

/* Counts bytes against the budget. False if they do not fit, and from then on. */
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
