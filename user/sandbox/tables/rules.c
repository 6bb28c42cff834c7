#include "sandbox/tables/rules.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/core/registry.h"
#include "sandbox/tables/classes.h"
#include "sandbox/tables/store.h"
#include "shared/address.h"
#include "util/worker.h"

#define ID_MASK 0xffffff

static struct table by_digest, by_id;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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
	size_t count;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(rules->ruleset, &count);

	for (; rules->installed < count; rules->installed++) {
		const struct ruleset_prefix *prefix = &prefixes[rules->installed];
		struct prefix_key key = key_of(rules, prefix);
		const struct class *held;
		int result = classes_hold(prefix->class, &held)
		                     ?: map_put(MAP_PREFIXES, &key, &prefix->value);

		if (result) {
			classes_drop(held);
			return result;
		}
	}
	return 0;
}

static void destroy(struct rules *rules)
{
	size_t count;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(rules->ruleset, &count);

	for (size_t i = 0; i < rules->installed; i++) {
		struct prefix_key key = key_of(rules, &prefixes[i]);

		map_delete(MAP_PREFIXES, &key);
		classes_drop(prefixes[i].class);
	}
	store_remove(STORE_POLICY, rules->id, 0);
	ruleset_free(rules->ruleset);
	policy_free(rules->policy);
	free(rules);
}

static struct rules *find_equal(__u64 digest)
{
	pthread_mutex_lock(&lock);

	struct rules *rules = table_get(&by_digest, &digest, sizeof(digest));

	if (rules)
		rules->users++;
	pthread_mutex_unlock(&lock);
	return rules;
}

static __u32 unused_id(void)
{
	for (;;) {
		__u32 id = sandbox_next_epoch() & ID_MASK;

		if (id && !store_has(STORE_POLICY, id, 0))
			return id;
	}
}

int rules_install(struct policy *policy, struct rules **out, struct error *error)
{
	AUTO(policy_release) struct policy *owned = policy;
	AUTO_FREE char *text = policy_to_text(policy);

	if (!text)
		return fail(error, ENOMEM, "there is no memory for the policy");

	__u64 digest = hash_bytes(text, strlen(text));
	struct rules *rules = find_equal(digest);

	if (rules) {
		*out = rules;
		return 0;
	}
	rules = xalloc(sizeof(*rules));
	*rules = (struct rules){
		.id = unused_id(), .ruleset = ruleset_compile(policy), .digest = digest, .users = 1
	};
	rules->policy = TAKE(owned);

	int result = store_write(STORE_POLICY, rules->id, 0, text, error);

	if (!result && (result = put_prefixes(rules)))
		result = fail(
			error, -result,
			"the kernel's tables have no room for the policy: %m; end some sandboxes");
	if (result) {
		destroy(rules);
		return result;
	}
	pthread_mutex_lock(&lock);
	table_put(&by_digest, &digest, sizeof(digest), rules);
	table_put(&by_id, &rules->id, sizeof(rules->id), rules);
	pthread_mutex_unlock(&lock);
	*out = rules;
	return 0;
}

int rules_read_stored(__u32 id, struct policy **policy, struct error *error)
{
	AUTO_JSON json_t *json = NULL;

	return store_read(STORE_POLICY, id, 0, &json, error)
	               ?: policy_from_json(json, policy, error);
}

struct rules *rules_hold(struct rules *rules)
{
	pthread_mutex_lock(&lock);
	rules->users++;
	pthread_mutex_unlock(&lock);
	return rules;
}

void rules_drop(struct rules *rules)
{
	if (!rules)
		return;
	pthread_mutex_lock(&lock);

	bool last = !--rules->users;

	if (last) {
		table_remove(&by_digest, &rules->digest, sizeof(rules->digest));
		table_remove(&by_id, &rules->id, sizeof(rules->id));
	}
	pthread_mutex_unlock(&lock);
	if (last)
		destroy(rules);
}

static void drop(void *rules)
{
	rules_drop(rules);
}

void rules_drop_later(struct rules *rules)
{
	worker_submit(drop, NULL, rules);
}

static bool is_live(__u32 id, __u32 epoch)
{
	(void)epoch;
	return table_get(&by_id, &id, sizeof(id));
}

static void sweep_prefix(const void *key, void *context)
{
	(void)context;
	if (!is_live(((const struct prefix_key *)key)->table >> 1, 0))
		map_delete(MAP_PREFIXES, key);
}

void rules_sweep(void)
{
	pthread_mutex_lock(&lock);
	map_each(MAP_PREFIXES, sweep_prefix, NULL);
	store_sweep(STORE_POLICY, is_live);
	pthread_mutex_unlock(&lock);
}

__u8 rules_flags(const struct rules *rules)
{
	return (rules->policy->audit ? WORD_AUDIT : 0) |
	       (rules->policy->no_inbound ? WORD_NO_INBOUND : 0);
}
