#include "sandbox/audit/attribution.h"

#include <string.h>

#include "shared/address.h"
#include "util/text.h"

#define MAX_NAMES_TRIED 16

/* The latest bindings of one address, the latest first. */
struct recent_bindings {
	const struct binding *items[MAX_NAMES_TRIED];
	size_t count;
};

static struct recent_bindings recent_bindings(const struct sandbox *sandbox,
                                              const struct address *address)
{
	struct address canonical = address_canonical(address);
	const struct bound_address *at = bindings_at(sandbox->bindings, &canonical);
	struct recent_bindings recent = { 0 };

	for (const struct binding *binding = at ? LIST_FIRST(&at->names) : NULL;
	     binding && recent.count < MAX_NAMES_TRIED; binding = LIST_NEXT(binding, by_address))
		recent.items[recent.count++] = binding;
	return recent;
}

enum preference {
	ANY_NAME,
	ALLOWED_NAME /* by the rules, on that service */
};

/* The name that the sandbox had last looked up for the address by that time, or NULL. The daemon
 * reads a tally after the fact, so a name that was looked up since is only a second choice. */
static const char *latest_name(const struct sandbox *sandbox, struct destination to, __u64 time,
                               enum preference wanted)
{
	struct recent_bindings recent = recent_bindings(sandbox, to.address);
	const char *later = NULL;

	for (size_t i = 0; i < recent.count; i++) {
		to.name = recent.items[i]->name->text;
		if (wanted == ALLOWED_NAME &&
		    !ruleset_explain(sandbox->rules->ruleset, &to, time).verdict.until)
			continue;
		if (recent.items[i]->used <= time)
			return to.name;
		later = to.name;
	}
	return later;
}

/* The client presented no name, or one that it had not resolved to this address. No rule for that
 * name could help: the name that it dialled needs `check: none`. */
static void find_dialled(const struct sandbox *sandbox, struct attribution *found, __u64 time)
{
	struct destination *to = &found->use.to;
	bool readable = found->use.check != CHECK_NONE;

	if (readable && to->name) {
		struct destination presented = { to->name, .service = to->service,
			                         .search = to->search };
		const struct rule *rule =
			ruleset_explain(sandbox->rules->ruleset, &presented, time).rule;

		found->forbidden = rule && rule->deny && rule_is_by_name(rule);
		found->rule = found->forbidden ? rule : NULL;
	}

	/* Unless it is audited, only an allowed name lets a connection reach the name check. */
	const char *allowed = sandbox->rules->policy->audit
	                              ? NULL
	                              : latest_name(sandbox, *to, time, ALLOWED_NAME);

	to->name = allowed ?: latest_name(sandbox, *to, time, ANY_NAME);
	found->use.check = CHECK_NONE;
	if (!readable && !found->name)
		found->name = to->name;
	if (to->name && (!found->name || strcmp(found->name, to->name) != 0))
		found->dialled = to->name;
}

struct attribution attribute(const struct sandbox *sandbox, const struct tally_key *key,
                             const struct tally *tally)
{
	const struct ruleset *ruleset = sandbox->rules->ruleset;
	struct address address = address_canonical(&key->address);
	struct attribution found = {
		.name = tally->name.text[0] ? tally->name.text
		                            : names_text(&sandbox->manager->tables, key->name),
		.use = { .reason = key->reason,
		         .inspected = key->inspected,
		         .check = key->presented },
	};
	struct destination *to = &found.use.to;

	*to = (struct destination){ .name = found.name,
		                    .address = &key->address,
		                    .own_address = kernel_of(sandbox)->own_addresses_have(&address),
		                    .service = key->service,
		                    .search = &sandbox->bindings->search };

	const struct binding *binding =
		to->name ? bindings_first_presented(sandbox->bindings, to->address, to->name)
			 : NULL;

	if (binding)
		found.name = to->name = binding->name->text;
	if (key->inspected && (!binding || key->presented == CHECK_NONE))
		find_dialled(sandbox, &found, tally->time);
	if (found.forbidden)
		return found;

	struct explanation said = ruleset_explain(ruleset, to, tally->time);
	bool allowed = key->outcome == OUTCOME_ALLOW;

	/* Another of the address's names may be the one that a rule allows. */
	if (!said.verdict.until && !key->inspected && (allowed || key->reason == REASON_EXPIRED)) {
		found.name = to->name =
			latest_name(sandbox, *to, tally->time, ALLOWED_NAME) ?: to->name;
		said = ruleset_explain(ruleset, to, tally->time);
	}
	found.rule = said.rule;
	found.use.stale = key->reason == REASON_EXPIRED && !key->inspected && binding &&
	                  binding->expires <= tally->time;
	if (key->inspected)
		found.certain = found.use.check != CHECK_NONE;
	else if (allowed)
		found.certain = said.verdict.checks;
	else /* audit mode inspects these, and logs them again if another name is presented */
		found.certain = key->service == SERVICE(PROTO_TCP, 80) ||
		                key->service == SERVICE(PROTO_TCP, 443);
	return found;
}

const char *attribution_latest_name(const struct sandbox *sandbox, const struct address *address)
{
	return latest_name(sandbox, (struct destination){ .address = address }, FOREVER, ANY_NAME);
}

json_t *attribution_other_names(const struct sandbox *sandbox, const struct attribution *found,
                                __u64 time)
{
	const struct destination *to = &found->use.to;
	json_t *names = NULL;

	if (!to->name || found->certain)
		return NULL;

	struct recent_bindings recent = recent_bindings(sandbox, to->address);

	for (size_t i = 0; i < recent.count; i++) {
		const struct binding *binding = recent.items[i];

		/* A name from the hosts file lasts for ever, and was bound with no look-up. */
		if (binding->expires == FOREVER || binding->expires <= time ||
		    binding->used > time || !strcmp(binding->name->text, to->name))
			continue;
		names = names ?: json_array();
		json_array_append_new(names, text_json(binding->name->text));
	}
	return names;
}
