#include "sandbox/tables/rules.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/tables/classes.h"
#include "sandbox/tables/store.h"
#include "shared/address.h"
#include "util/worker.h"

#define ID_MASK 0xffffff

static struct prefix_key key_of(const struct rules *rules, const struct ruleset_prefix *prefix)
{
	struct prefix_key key = { .length = PREFIX_KEY_BITS + prefix->value.length,
		                  .table = PREFIX_TABLE(
					  rules->id, prefix->value.length >= IPV4_PREFIX &&
							     address_is_ipv4(&prefix->address)) };

	memcpy(key.words, prefix->address.words, sizeof(key.words));
	return key;
}

static int put_prefixes(struct rules *rules)
{
	struct policy_tables *tables = rules->tables;
	size_t count;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(rules->ruleset, &count);

	for (; rules->installed < count; rules->installed++) {
		const struct ruleset_prefix *prefix = &prefixes[rules->installed];
		struct prefix_key key = key_of(rules, prefix);
		const struct class *held;
		int result = classes_hold(tables, prefix->class, &held)
		                     ?: tables->kernel->map_put(MAP_PREFIXES, &key, &prefix->value);

		if (result) {
			classes_drop(tables, held);
			return result;
		}
	}
	return 0;
}

static void destroy(struct rules *rules)
{
	struct policy_tables *tables = rules->tables;
	size_t count;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(rules->ruleset, &count);

	for (size_t i = 0; i < rules->installed; i++) {
		struct prefix_key key = key_of(rules, &prefixes[i]);

		tables_delete(tables, MAP_PREFIXES, &key);
		classes_drop(tables, prefixes[i].class);
	}
	store_remove(tables, STORE_POLICY, rules->id, 0);
	ruleset_free(rules->ruleset);
	policy_free(rules->policy);
	free(rules);
}

static struct rules *find_equal(struct policy_tables *tables, __u64 digest)
{
	pthread_mutex_lock(&tables->rules_lock);

	struct rules *rules = table_get(&tables->rules_by_digest, &digest, sizeof(digest));

	if (rules)
		rules->users++;
	pthread_mutex_unlock(&tables->rules_lock);
	return rules;
}

static __u32 unused_id(struct policy_tables *tables)
{
	for (;;) {
		__u32 id = tables_next_epoch(tables) & ID_MASK;

		if (id && !store_has(tables, STORE_POLICY, id, 0))
			return id;
	}
}

int rules_install(struct policy_tables *tables, struct policy *policy, struct rules **out,
                  struct error *error)
{
	AUTO(policy_release) struct policy *owned = policy;
	AUTO_FREE char *text = policy_to_text(policy);

	if (!text)
		return fail(error, ENOMEM, "there is no memory for the policy");

	__u64 digest = hash_bytes(text, strlen(text));
	struct rules *rules = find_equal(tables, digest);

	if (rules) {
		*out = rules;
		return 0;
	}
	rules = xalloc(sizeof(*rules));
	*rules = (struct rules){ .tables = tables,
		                 .id = unused_id(tables),
		                 .ruleset = ruleset_compile(policy),
		                 .digest = digest,
		                 .users = 1 };
	rules->policy = TAKE(owned);

	int result = store_write(tables, STORE_POLICY, rules->id, 0, text, error);

	if (!result && (result = put_prefixes(rules)))
		result = fail(
			error, -result,
			"the kernel's tables have no room for the policy: %m; end some sandboxes");
	if (result) {
		destroy(rules);
		return result;
	}
	pthread_mutex_lock(&tables->rules_lock);
	table_put(&tables->rules_by_digest, &digest, sizeof(digest), rules);
	table_put(&tables->rules_by_id, &rules->id, sizeof(rules->id), rules);
	pthread_mutex_unlock(&tables->rules_lock);
	*out = rules;
	return 0;
}

int rules_read_stored(struct policy_tables *tables, __u32 id, struct policy **policy,
                      struct error *error)
{
	AUTO_JSON json_t *json = NULL;

	return store_read(tables, STORE_POLICY, id, 0, &json, error)
	               ?: policy_from_json(json, policy, error);
}

struct rules *rules_hold(struct rules *rules)
{
	struct policy_tables *tables = rules->tables;

	pthread_mutex_lock(&tables->rules_lock);
	rules->users++;
	pthread_mutex_unlock(&tables->rules_lock);
	return rules;
}

void rules_drop(struct rules *rules)
{
	if (!rules)
		return;

	struct policy_tables *tables = rules->tables;

	pthread_mutex_lock(&tables->rules_lock);

	bool last = !--rules->users;

	if (last) {
		table_remove(&tables->rules_by_digest, &rules->digest, sizeof(rules->digest));
		table_remove(&tables->rules_by_id, &rules->id, sizeof(rules->id));
	}
	pthread_mutex_unlock(&tables->rules_lock);
	if (last)
		destroy(rules);
}

static void drop(void *rules)
{
	rules_drop(rules);
}

void rules_drop_later(struct rules *rules)
{
	if (rules && rules->tables->closing)
		rules_drop(rules);
	else
		worker_submit(drop, NULL, rules);
}

static bool is_live(__u32 id, __u32 epoch, void *context)
{
	const struct policy_tables *tables = context;

	(void)epoch;
	return table_get(&tables->rules_by_id, &id, sizeof(id));
}

static void sweep_prefix(const void *key, void *tables)
{
	if (!is_live(((const struct prefix_key *)key)->table >> 1, 0, tables))
		tables_delete(tables, MAP_PREFIXES, key);
}

void rules_sweep(struct policy_tables *tables)
{
	pthread_mutex_lock(&tables->rules_lock);
	tables->kernel->map_each(MAP_PREFIXES, sweep_prefix, tables);
	store_sweep(tables, STORE_POLICY, is_live, tables);
	pthread_mutex_unlock(&tables->rules_lock);
}

__u8 rules_flags(const struct rules *rules)
{
	return (rules->policy->audit ? WORD_AUDIT : 0) |
	       (rules->policy->no_inbound ? WORD_NO_INBOUND : 0);
}
