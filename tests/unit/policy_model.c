/* The compiler and the decision function against the plain model, on seeded random cases. */
#include "support/policies.h"

#include "policy/host.h"
#include "shared/decide.h"
#include "support/model.h"

#define POLICIES 1000
#define CASES 40

/* The tables as the daemon fills them, from the ruleset's public interface alone. */
struct tables {
	const struct ruleset *ruleset;
	struct table pages;
	struct learned *learned;
};

static const struct prefix *tables_prefix(const struct tables *tables, const struct prefix_key *key)
{
	const struct prefix *best = NULL;
	struct address address;
	size_t count;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(tables->ruleset, &count);

	memcpy(address.words, key->words, sizeof(address));
	for (size_t i = 0; i < count; i++) {
		const struct prefix *prefix = &prefixes[i].value;
		struct address masked = prefix_mask(&address, prefix->length);

		if (key->table == PREFIX_TABLE(0U, address_is_ipv4(&prefixes[i].address)) &&
		    prefix->length <= key->length - PREFIX_KEY_BITS &&
		    address_equal(&masked, &prefixes[i].address) &&
		    (!best || prefix->length > best->length))
			best = prefix;
	}
	return best;
}

static const struct class_page *tables_page(const struct tables *tables, __u64 id)
{
	return table_get(&tables->pages, &id, sizeof(id));
}

static struct learned *tables_learned(const struct tables *tables, const struct learned_key *key)
{
	(void)key;
	return tables->learned;
}

static bool tables_own_address(const struct tables *tables, const struct address *address)
{
	(void)tables;
	return model_is_own(address);
}

static void unite(struct class **class, struct class *more)
{
	struct class *both = class_union(*class, more);

	free(*class);
	free(more);
	*class = both;
}

static struct verdict decide_by_tables(const struct ruleset *ruleset,
                                       const struct model_case *asked)
{
	struct question question = { asked->address, .now = MODEL_NOW, .service = asked->service };
	AUTO_FREE struct class *all = NULL;
	AUTO_FREE struct class *private = NULL;
	struct verdict verdict;
	size_t count;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(ruleset, &count);

	for (size_t i = 0; i < asked->name_count; i++) {
		struct name_classes classes = ruleset_classify(ruleset, asked->names[i]);

		unite(&all, classes.all);
		unite(&private, classes.private);
	}

	struct learned learned = { class_id(all), class_id(private), FOREVER,
		                   .allows = all && all->allows,
		                   .private = private && private->allows };
	struct tables tables = { ruleset, .learned = asked->name_count ? &learned : NULL };

	class_keep_pages(all, &tables.pages);
	class_keep_pages(private, &tables.pages);
	for (size_t i = 0; i < count; i++)
		class_keep_pages(prefixes[i].class, &tables.pages);
	decide(&tables, &question, &verdict);
	table_clear(&tables.pages, free);
	return verdict;
}

/* The rule that is named must give the same verdict when it stands alone. */
static void check_deciding_rule(const struct model_policy *model, const struct policy *policy,
                                const struct model_case *asked, const struct explanation *said)
{
	const struct verdict *verdict = &said->verdict;
	bool by_rule = verdict->until || verdict->reason == REASON_DENY_RULE ||
	               verdict->reason == REASON_EXPIRED;

	assert_int_equal(said->rule != NULL, by_rule);
	if (!said->rule)
		return;

	struct model_policy alone = { { model->rules[said->rule - policy->rules] }, 1 };
	struct model_verdict its = model_decide(&alone, asked);

	assert_int_equal(its.allowed, verdict->until != 0);
	assert_true(its.allowed || its.reasons & 1 << verdict->reason);
}

static void check_explanation(const struct model_policy *model, const struct policy *policy,
                              const struct ruleset *ruleset, const struct model_case *asked)
{
	struct destination destination = { asked->names[0], &asked->address,
		                           model_is_own(&asked->address), asked->service, NULL };
	struct explanation said = ruleset_explain(ruleset, &destination, MODEL_NOW);

	model_assert(model, asked, &said.verdict);
	check_deciding_rule(model, policy, asked, &said);
	if (destination.name)
		assert_int_equal(ruleset_explain_lookup(ruleset, destination.name, MODEL_NOW)
		                                 .verdict.until != 0,
		                 model_may_look_up(model, destination.name));
}

static void verdicts_agree_with_the_model(void **state)
{
	size_t allowed = 0, checked = 0, denied[REASON_COUNT] = { 0 };
	__u64 seed = 1;

	(void)state;
	for (int i = 0; i < POLICIES; i++) {
		struct model_policy model = model_random_policy(&seed);
		AUTO(policy_release) struct policy *policy = model_to_policy(&model);
		AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);

		for (int j = 0; j < CASES; j++) {
			struct model_case asked = model_random_case(&seed, &model);
			struct verdict verdict = decide_by_tables(ruleset, &asked);

			model_assert(&model, &asked, &verdict);
			if (asked.name_count <= 1)
				check_explanation(&model, policy, ruleset, &asked);
			allowed += verdict.until != 0;
			checked += verdict.checks != 0;
			denied[verdict.reason] += !verdict.until;
		}
	}
	/* The generator must reach every outcome, or the agreement means little. */
	assert_true(allowed > POLICIES * CASES / 10);
	assert_true(checked > 100);
	for (enum reason reason = 0; reason <= REASON_EXPIRED; reason++)
		assert_true(reason == REASON_NAME_MISMATCH || denied[reason] > 100);
}

static void policies_survive_json(void **state)
{
	__u64 seed = 2;

	(void)state;
	for (int i = 0; i < POLICIES / 4; i++) {
		struct model_policy model = model_random_policy(&seed);
		AUTO(policy_release) struct policy *policy = model_to_policy(&model);
		AUTO(policy_release) struct policy *again = NULL;
		AUTO_JSON json_t *json = policy_to_json(policy);
		struct error error;

		assert_int_equal(policy_from_json(json, &again, &error), 0);

		AUTO_JSON json_t *json_again = policy_to_json(again);
		AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(again);

		assert_true(json_equal(json, json_again));
		for (int j = 0; j < CASES; j++) {
			struct model_case asked = model_random_case(&seed, &model);
			struct verdict verdict = decide_by_tables(ruleset, &asked);

			model_assert(&model, &asked, &verdict);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(verdicts_agree_with_the_model),
		cmocka_unit_test(policies_survive_json),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
