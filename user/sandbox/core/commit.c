#include "sandbox/core/commit.h"

#include "sandbox/core/record.h"
#include "sandbox/core/worklist.h"
#include "sandbox/tables/store.h"

#define POLICY_FLAGS (WORD_AUDIT | WORD_NO_INBOUND)

/* Hooks that replace an orphan's must enforce from their first packet. */
static __u8 first_flags(const struct sandbox *sandbox)
{
	return sandbox->mending ? WORD_PREEXISTING | WORD_PREFETCHING : WORD_BYPASS;
}

int sandbox_commit(struct sandbox *sandbox, struct rules *rules, json_t *source,
                   bindings_seeder *seed, struct error *error)
{
	struct slot *slot = sandbox->slot;
	struct bindings *fresh = bindings_new(&sandbox->manager->tables, rules->ruleset,
	                                      sandbox_search_list(sandbox));
	__u64 old = slot->word;
	__u8 flags = old ? WORD_FLAGS(old) & ~POLICY_FLAGS : first_flags(sandbox);
	__u8 kind = (sandbox_is_pod(sandbox) ? WORD_POD : 0) | (sandbox->job ? WORD_JOB : 0);
	int result = bindings_copy(sandbox->bindings, fresh) ?: seed(sandbox, rules, fresh);

	if (result)
		result = fail(error, -result,
		              "the kernel has no room for the learned addresses: %m");
	result = result ?: record_write(sandbox, source, fresh->epoch, error);
	if (result) {
		bindings_free(fresh);
		return result;
	}

	sandbox->notes->cut_pending = true;
	worklist_add(sandbox, WAITING_FLUSH);
	slot_store_word(slot, WORD(fresh->epoch, rules->id, flags | kind | rules_flags(rules)));
	slot->budget = rules->policy->max_sent;

	store_remove(&sandbox->manager->tables, STORE_SANDBOX, sandbox->subject.id,
	             WORD_EPOCH(old));
	bindings_free(sandbox->bindings);
	sandbox->bindings = fresh;
	rules_hold(rules);
	rules_drop_later(sandbox->rules);
	sandbox->rules = rules;
	source = rules_share_source(rules, source);
	json_decref(sandbox->source);
	sandbox->source = source;
	return 0;
}

void sandbox_flag(struct sandbox *sandbox, __u8 flags, bool on)
{
	__u64 word = sandbox->slot->word;

	slot_store_word(sandbox->slot, on ? word | flags : word & ~(__u64)flags);
}
