#include "sandbox/lookup/quota.h"

#include <errno.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/tables/bindings.h"
#include "sandbox/targets/connections.h"
#include "shared/address.h"
#include "util/clock.h"

/* Listing the connections is the dear part, so eviction takes a share at a time. */
#define EVICTED_SHARE 8

/* If less than that share is spare, the next look-up must not have them listed again. */
#define EVICTION_PAUSE SECOND

/* A connection that presented no name may rely on any name of its address. */
#define NAMES_KEPT 16

struct needs {
	struct bindings *bindings;
	struct table kept; /* of bindings */
};

static void keep(struct needs *needs, struct binding *binding)
{
	if (binding)
		table_put(&needs->kept, &binding, sizeof(void *), binding);
}

static void note_need(const struct connection *connection, void *context)
{
	struct needs *needs = context;
	struct address address = address_canonical(&connection->question.address);
	const struct bound_address *at = bindings_at(needs->bindings, &address);
	struct binding *binding = at ? LIST_FIRST(&at->names) : NULL;

	if (connection->question.name) {
		keep(needs, bindings_find(needs->bindings, &address, connection->question.name));
		return;
	}
	for (int i = 0; binding && i < NAMES_KEPT; i++, binding = LIST_NEXT(binding, by_address))
		keep(needs, binding);
}

static bool is_needed(const struct needs *needs, const struct binding *binding)
{
	return binding->expires == FOREVER || table_get(&needs->kept, &binding, sizeof(void *));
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
	struct needs needs = { .bindings = bindings };
	AUTO_FREE struct binding **spare = NULL;
	size_t wanted = bindings->by_key.count / EVICTED_SHARE + 1, count = 0;
	struct binding *binding;

	if (clock_now() < bindings->next_eviction)
		return 0;

	bool listed = !connections_each(sandbox, note_need, &needs);

	TAILQ_FOREACH(binding, &bindings->by_age, by_age) {
		if (listed && !is_needed(&needs, binding)) {
			bindings_refresh_use(bindings, binding);
			*APPEND(spare, count) = binding;
		}
	}
	if (count)
		qsort(spare, count, sizeof(void *), by_use);
	if (count < wanted)
		bindings->next_eviction = clock_now() + EVICTION_PAUSE;
	count = count < wanted ? count : wanted;
	for (size_t i = 0; i < count; i++)
		bindings_remove(bindings, spare[i]);
	bindings_settle(bindings);
	table_clear(&needs.kept, NULL);
	ledger_note_eviction(sandbox, count);
	return count;
}

static struct sandbox *largest_holder(struct sandbox *largest)
{
	struct sandbox *sandbox;

	table_foreach(sandboxes(), sandbox)
		if (sandbox->bindings &&
		    sandbox->bindings->by_key.count > largest->bindings->by_key.count)
			largest = sandbox;
	return largest;
}

int quota_make_room(struct sandbox *sandbox)
{
	if (sandbox->bindings->by_key.count >= QUOTA_BINDINGS)
		return evict(sandbox) ? 0 : -ENOSPC;
	if (bindings_total() >= QUOTA_ALL_BINDINGS)
		return evict(largest_holder(sandbox)) || evict(sandbox) ? 0 : -ENOSPC;
	return 0;
}

void quota_remove_expired(struct sandbox *sandbox)
{
	struct bindings *bindings = sandbox->bindings;
	struct needs needs = { .bindings = bindings };
	struct binding *binding;
	__u64 now = clock_now();
	bool any = false;

	TAILQ_FOREACH(binding, &bindings->by_age, by_age)
		any |= binding->expires <= now;
	if (any && !connections_each(sandbox, note_need, &needs)) {
		table_foreach(&bindings->by_key, binding)
			if (binding->expires <= now && !is_needed(&needs, binding))
				bindings_remove(bindings, binding);
		bindings_settle(bindings);
	}
	table_clear(&needs.kept, NULL);
}
