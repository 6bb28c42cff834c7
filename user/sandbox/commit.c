#include "sandbox/commit.h"

#include "sandbox/lookups.h"
#include "sandbox/record.h"
#include "sandbox/store.h"
#include "util/clock.h"

#define POLICY_FLAGS (WORD_AUDIT | WORD_NO_INBOUND)

/* The hosts file's entries come over as expired: open connections keep them, and those that the
 * file still has are renewed. */
static int rematch(const struct bindings *old, const struct rules *rules, struct bindings *fresh)
{
	const struct binding *binding;
	__u64 now = clock_now();

	TAILQ_FOREACH(binding, &old->by_age, by_age) {
		int result = bindings_add(fresh, binding->name->text, &binding->at->address,
		                          binding->expires == FOREVER ? now : binding->expires);

		if (result)
			return result;
	}
	lookups_add_hosts(rules, fresh);
	return 0;
}

int sandbox_commit(struct sandbox *sandbox, struct rules *rules, json_t *source,
                   struct error *error)
{
	struct slot *slot = sandbox->slot;
	struct bindings *fresh = bindings_new(sandbox_next_epoch(), rules->ruleset);
	__u64 old = slot->word;
	__u8 flags = old ? WORD_FLAGS(old) & ~POLICY_FLAGS : WORD_DORMANT;
	int result = rematch(sandbox->bindings, rules, fresh);

	if (result)
		result = fail(error, -result,
		              "the kernel has no room for the learned addresses: %m");
	result = result ?: record_write(sandbox, source, fresh->epoch, error);
	if (result) {
		bindings_free(fresh);
		return result;
	}

	slot->notes.uncut = true;
	slot_store_word(slot, WORD(fresh->epoch, rules->id, flags | rules_flags(rules)));
	slot->budget = rules->policy->max_sent;

	store_remove(STORE_SANDBOX, sandbox->subject.id, WORD_EPOCH(old));
	bindings_free(sandbox->bindings);
	sandbox->bindings = fresh;
	rules_hold(rules);
	rules_drop_later(sandbox->rules);
	sandbox->rules = rules;
	json_incref(source);
	json_decref(sandbox->source);
	sandbox->source = source;
	return 0;
}

void sandbox_flag(struct sandbox *sandbox, __u8 flags, bool on)
{
	__u64 word = sandbox->slot->word;

	slot_store_word(sandbox->slot, on ? word | flags : word & ~(__u64)flags);
}
