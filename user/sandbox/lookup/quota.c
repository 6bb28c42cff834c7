#include "sandbox/lookup/quota.h"

#include <errno.h>

#include "sandbox/audit/overload.h"
#include "sandbox/targets/connections.h"
#include "shared/address.h"

/* Listing the connections is slow, so each eviction removes an eighth of the bindings. */
#define EVICTED_SHARE 8

/* If fewer than that can be evicted, the connections are not listed again for this long. */
#define EVICTION_PAUSE SECOND

/* Expired bindings are removed at most this often. */
#define CLEANING_PAUSE (60 * SECOND)

/* A connection that presented no name may rely on any name of its address. */
#define NAMES_KEPT 16

struct in_use {
	struct bindings *bindings;
	struct table kept; /* of bindings, and of names whose every binding is kept */
};

static void keep(struct binding *binding, void *context)
{
	struct in_use *in_use = context;

	table_put(&in_use->kept, &binding, sizeof(void *), binding);
	/* The gateway has connected to one of the name's real addresses. */
	if (binding == bindings_held_at(in_use->bindings, &binding->at->address))
		table_put(&in_use->kept, &binding->name, sizeof(void *), binding);
}

static void note_use(const struct connection *connection, void *context)
{
	struct in_use *in_use = context;
	struct address address = address_canonical(&connection->question.address);
	const struct bound_address *at = bindings_at(in_use->bindings, &address);
	struct binding *binding = at ? LIST_FIRST(&at->names) : NULL;

	if (connection->question.name) {
		bindings_each_presented(in_use->bindings, &address, connection->question.name, keep,
		                        in_use);
		return;
	}
	for (int i = 0; binding && i < NAMES_KEPT; i++, binding = LIST_NEXT(binding, by_address))
		keep(binding, in_use);
}

static bool is_in_use(const struct in_use *in_use, const struct binding *binding)
{
	return binding->expires == FOREVER || table_get(&in_use->kept, &binding, sizeof(void *)) ||
	       table_get(&in_use->kept, &binding->name, sizeof(void *));
}

static int by_use(const void *one, const void *other)
{
	__u64 first = (*(struct binding *const *)one)->used;
	__u64 second = (*(struct binding *const *)other)->used;

	return (first > second) - (first < second);
}

static size_t evict(struct sandbox *sandbox)
{
	struct bindings *bindings = sandbox->bindings;
	struct in_use in_use = { .bindings = bindings };
	AUTO_FREE struct binding **spare = NULL;
	size_t wanted = bindings->by_key.count / EVICTED_SHARE + 1, count = 0;
	struct binding *binding;

	if (sandbox_now(sandbox) < bindings->next_eviction)
		return 0;

	bool listed = !connections_each(sandbox, note_use, &in_use);

	TAILQ_FOREACH(binding, &bindings->by_age, by_age) {
		if (listed && !is_in_use(&in_use, binding)) {
			bindings_refresh_use(bindings, binding);
			*APPEND(spare, count) = binding;
		}
	}
	if (count)
		qsort(spare, count, sizeof(void *), by_use);
	if (count < wanted)
		bindings->next_eviction = sandbox_now(sandbox) + EVICTION_PAUSE;
	count = count < wanted ? count : wanted;
	for (size_t i = 0; i < count; i++)
		bindings_remove(bindings, spare[i]);
	bindings_rebuild_unions(bindings);
	table_clear(&in_use.kept, NULL);
	overload_note_eviction(sandbox, count);
	return count;
}

static struct sandbox *largest_holder(struct sandbox *largest)
{
	struct sandbox *sandbox;

	table_foreach(&largest->manager->by_id, sandbox)
		if (sandbox->bindings &&
		    sandbox->bindings->by_key.count > largest->bindings->by_key.count)
			largest = sandbox;
	return largest;
}

int quota_make_room(struct sandbox *sandbox)
{
	if (sandbox->bindings->by_key.count >= SANDBOX_MAX_BINDINGS)
		return evict(sandbox) ? 0 : -ENOSPC;
	if (sandbox->manager->tables.binding_count >= SANDBOX_MAX_ALL_BINDINGS)
		return evict(largest_holder(sandbox)) || evict(sandbox) ? 0 : -ENOSPC;
	return 0;
}

void quota_remove_expired(struct sandbox *sandbox)
{
	struct bindings *bindings = sandbox->bindings;
	struct in_use in_use = { .bindings = bindings };
	struct binding *binding;
	__u64 now = sandbox_now(sandbox);
	bool any = false;

	if (now < sandbox->next_cleaning)
		return;
	TAILQ_FOREACH(binding, &bindings->by_age, by_age)
		any |= binding->expires <= now;
	if (any)
		sandbox->next_cleaning = now + CLEANING_PAUSE;
	if (any && !connections_each(sandbox, note_use, &in_use)) {
		table_foreach(&bindings->by_key, binding)
			if (binding->expires <= now && !is_in_use(&in_use, binding))
				bindings_remove(bindings, binding);
		bindings_rebuild_unions(bindings);
	}
	table_clear(&in_use.kept, NULL);
}
