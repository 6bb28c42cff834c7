#include "sandbox/tables/rules.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "policy/grant.h"
#include "sandbox/tables/classes.h"
#include "sandbox/tables/store.h"
#include "shared/address.h"
#include "util/worker.h"

#define ID_MASK 0xffffff

/* Stored rules are longer than written ones, because each names its origin. */
#define SMALL_STORED_BYTES (8UL * POLICY_SMALL_BYTES)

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
	json_decref(rules->source);
	free(rules->timed);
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

/* Gives the rules to use: these, unless another thread has installed equal ones meanwhile. */
static struct rules *publish(struct rules *rules)
{
	struct policy_tables *tables = rules->tables;

	pthread_mutex_lock(&tables->rules_lock);

	struct rules *first =
		table_get(&tables->rules_by_digest, &rules->digest, sizeof(rules->digest));

	if (first) {
		first->users++;
	} else {
		table_put(&tables->rules_by_digest, &rules->digest, sizeof(rules->digest), rules);
		table_put(&tables->rules_by_id, &rules->id, sizeof(rules->id), rules);
	}
	pthread_mutex_unlock(&tables->rules_lock);
	if (first)
		destroy(rules);
	return first ?: rules;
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
		                 .size = strlen(text),
		                 .users = 1 };
	rules->policy = TAKE(owned);
	for (size_t i = 0; i < policy->rule_count; i++)
		if (policy->rules[i].until != FOREVER)
			*APPEND(rules->timed, rules->timed_count) = &policy->rules[i];

	int result = store_write(tables, STORE_POLICY, rules->id, 0, text, error);

	if (!result && (result = put_prefixes(rules)))
		result = fail(
			error, -result,
			"the kernel's tables have no room for the policy: %m; end some sandboxes");
	if (result) {
		destroy(rules);
		return result;
	}
	*out = publish(rules);
	return 0;
}

/* The cache of sources. It holds no rules alive, and has at most one entry for each. */

struct source_hash {
	__u64 digest;
	size_t room; /* in bytes */
};

static int hash_chunk(const char *chunk, size_t size, void *context)
{
	struct source_hash *hash = context;

	if (size > hash->room)
		return -1;
	hash->room -= size;
	hash->digest = hash_more(hash->digest, chunk, size);
	return 0;
}

/* Zero if the source is longer than `max_bytes`, or memory is short. */
static __u64 digest_source(const json_t *source, size_t max_bytes)
{
	struct source_hash hash = { .room = max_bytes };

	return json_dump_callback(source, hash_chunk, &hash, JSON_COMPACT | JSON_SORT_KEYS)
	               ? 0
	               : hash.digest;
}

static struct rules *find_loaded(struct policy_tables *tables, __u64 source_digest, bool small)
{
	pthread_mutex_lock(&tables->rules_lock);

	struct rules *rules =
		table_get(&tables->rules_by_source, &source_digest, sizeof(source_digest));
	__u64 files_digest = rules ? rules->files_digest : 0;

	if (rules)
		rules->users++;
	pthread_mutex_unlock(&tables->rules_lock);
	if (rules && !policy_files_match(rules->policy, files_digest, small))
		rules_drop(TAKE(rules));
	return rules;
}

/* The caller holds the lock. */
static void forget_source(struct rules *rules)
{
	struct table *table = &rules->tables->rules_by_source;

	if (table_get(table, &rules->source_digest, sizeof(rules->source_digest)) == rules)
		table_remove(table, &rules->source_digest, sizeof(rules->source_digest));
}

static void note_source(struct rules *rules, __u64 source_digest, __u64 files_digest)
{
	struct policy_tables *tables = rules->tables;

	pthread_mutex_lock(&tables->rules_lock);
	forget_source(rules);
	rules->source_digest = source_digest;
	rules->files_digest = files_digest;
	table_put(&tables->rules_by_source, &source_digest, sizeof(source_digest), rules);
	pthread_mutex_unlock(&tables->rules_lock);
}

int rules_load(struct policy_tables *tables, const json_t *source, bool small, struct rules **out,
               struct error *error)
{
	__u64 digest = digest_source(source, small ? POLICY_SMALL_BYTES : SIZE_MAX);
	struct policy *policy;

	if (small && !digest)
		return -EFBIG;

	struct rules *loaded = find_loaded(tables, digest, small);

	if (loaded) {
		*out = loaded;
		return 0;
	}

	int result = policy_load_if(small, source, &policy, error);

	if (result)
		return result;

	__u64 files_digest = policy->files_digest;

	result = rules_install(tables, policy, out, error);
	if (!result && digest)
		note_source(*out, digest, files_digest);
	return result;
}

json_t *rules_share_source(struct rules *rules, json_t *source)
{
	if (!json_equal(rules->source, source)) {
		json_decref(rules->source);
		rules->source = json_incref(source);
	}
	return json_incref(rules->source);
}

bool rules_have_grants(const struct rules *rules, __u64 time)
{
	const struct policy *policy = rules->policy;

	for (size_t i = 0; i < policy->rule_count; i++)
		if (rule_is_grant(&policy->rules[i]) && policy->rules[i].until > time)
			return true;
	return false;
}

int rules_without_grants(struct rules *rules, struct rules **out, struct error *error)
{
	struct policy *policy;

	if (rules_have_grants(rules, 0))
		return policy_without_grants(rules->policy, &policy, error)
		               ?: rules_install(rules->tables, policy, out, error);
	*out = rules_hold(rules);
	return 0;
}

bool rules_are_large(const struct rules *rules)
{
	return rules && rules->size > SMALL_STORED_BYTES;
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
		forget_source(rules);
	}
	pthread_mutex_unlock(&tables->rules_lock);
	if (last)
		destroy(rules);
}

static bool drop(void *rules, bool quick)
{
	if (quick && rules_are_large(rules))
		return false;
	rules_drop(rules);
	return true;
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
