#include "sandbox/audit/usage.h"

#include <string.h>

#include "events/event_bus.h"
#include "sandbox/audit/attribution.h"
#include "shared/meter.h"
#include "util/task.h"

/* A use lasts into the period after its last traffic. */
#define MAX_USES (2 * MAX_METERS)

/* By then no hook is adding to an ended period's meters, and its tallies have been collected. */
#define GRACE_TICKS 2

#define UNLISTED_DETAIL "too many destinations to count one by one"

/* A destination in use. It keeps the name and rule, which a reload or an expiry may take away
 * before the period ends. */
struct use {
	char *name, *rule;
	struct process process;
	__u64 count; /* of connections that are yet to be logged */
	bool active; /* since the last sweep */
};

/* One sandbox's uses. It has this only while it has traffic. */
struct uses {
	__u32 sandbox;
	struct table by_meter; /* by the meter's key, with period zero */
	__u64 unlisted;        /* connections that had no room there */
};

struct usage {
	__u64 interval, period_end;
	struct table by_sandbox; /* a `struct uses` for each id */

	/* The collection of ended periods: first the meters, then a sweep of the uses. */
	struct task *collector;
	int ticks_to_wait;
	bool collecting;
	struct map_cursor map_cursor;
	struct meter_key *batch;
	size_t batch_count;
	struct table_cursor sweep_cursor;
};

static struct meter_account *account_of(const struct sandbox *sandbox)
{
	return &kernel_of(sandbox)->meter_accounts()->slots[sandbox->index];
}

static struct uses *find_uses(const struct sandbox *sandbox)
{
	return table_get(&sandbox->manager->usage->by_sandbox, &sandbox->subject.id, sizeof(__u32));
}

static struct uses *need_uses(const struct sandbox *sandbox)
{
	struct uses *uses = find_uses(sandbox);

	if (uses)
		return uses;
	uses = xalloc(sizeof(*uses));
	uses->sandbox = sandbox->subject.id;
	table_put(&sandbox->manager->usage->by_sandbox, &uses->sandbox, sizeof(__u32), uses);
	return uses;
}

static void use_clear(struct use *use)
{
	free(TAKE(use->name));
	free(TAKE(use->rule));
}

static void use_free(void *use)
{
	use_clear(use);
	free(use);
}

static void uses_free(void *uses)
{
	if (uses)
		table_clear(&((struct uses *)uses)->by_meter, use_free);
	free(uses);
}

static void use_describe(struct use *use, const char *name, const struct rule *rule)
{
	if (name || rule)
		use_clear(use);
	if (name)
		use->name = xstrdup(name);
	if (rule && !rule->deny)
		use->rule = xstrdup(rule->text);
}

/* Returns NULL if there is no room for a new one. */
static struct use *need_use(struct uses *uses, const struct meter_key *key)
{
	struct use *use = table_get(&uses->by_meter, key, sizeof(*key));

	if (!use && uses->by_meter.count < MAX_USES)
		table_put(&uses->by_meter, key, sizeof(*key), use = xalloc(sizeof(*use)));
	return use;
}

void usage_note(struct sandbox *sandbox, const struct tally_key *key, const struct process *process,
                const char *name, const struct rule *rule, __u64 count)
{
	struct meter_key meter = {
		.address = key->address,
		.name = SERVICE_PROTO(key->service) == PROTO_TCP ? key->name : 0,
		.sandbox = sandbox->subject.id,
		.label = METER_LABEL(key->service, key->outcome != OUTCOME_ALLOW),
	};
	struct uses *uses = need_uses(sandbox);
	struct use *use = need_use(uses, &meter);

	if (!use) {
		uses->unlisted += count;
		return;
	}
	use_describe(use, name, rule);
	use->process = *process;
	use->count += count;
	use->active = true;
}

/* Events */

static void log_use(const struct sandbox *sandbox, const struct meter_key *key, struct use *use,
                    __u64 sent)
{
	bool audited = key->label & METER_AUDITED;
	struct decision_event described = { .time = sandbox_now(sandbox),
		                            .outcome = OUTCOME_ALLOW,
		                            .service = METER_SERVICE(key->label),
		                            .name = use->name,
		                            .address = &key->address,
		                            .process = &use->process,
		                            .rule = audited ? NULL : use->rule,
		                            .count = use->count };

	if (!sent && !use->count)
		return;

	json_t *event = event_of_decision(&sandbox->subject, &described);

	json_object_set_new(event, "sent", json_integer(sent));
	if (audited)
		json_object_set_new(event, "audit", json_true());
	event_bus_publish(sandbox->subject.id, event);
	use->count = 0;
}

/* Logs what had no room in the kernel's meters, its tallies, or the uses. */
static void log_unlisted(const struct sandbox *sandbox, struct uses *uses)
{
	__u64 sent = __atomic_exchange_n(&account_of(sandbox)->unlisted, 0, __ATOMIC_RELAXED);
	struct decision_event described = {
		.time = sandbox_now(sandbox),
		.outcome = OUTCOME_ALLOW,
		.detail = UNLISTED_DETAIL,
		.count = uses->unlisted + __atomic_exchange_n(&sandbox->slot->lost[OUTCOME_ALLOW],
		                                              0, __ATOMIC_RELAXED),
	};

	if (!sent && !described.count)
		return;

	json_t *event = event_of_decision(&sandbox->subject, &described);

	json_object_del(event, "proto");
	json_object_del(event, "port");
	json_object_set_new(event, "sent", json_integer(sent));
	event_bus_publish(sandbox->subject.id, event);
	uses->unlisted = 0;
}

/* Meters */

/* Describes a destination with no recent tally: its connection is older than this daemon, or was
 * idle for a while. Returns false for traffic that is never logged: inside a job, or to a stand-in
 * address where it only waited for an answer. */
static bool describe_again(const struct sandbox *sandbox, const struct meter_key *meter,
                           struct use *use)
{
	bool audited = meter->label & METER_AUDITED;
	struct address address = address_canonical(&meter->address);
	struct tally tally = { .time = sandbox_now(sandbox) };
	struct tally_key key = { .address = meter->address,
		                 .name = meter->name,
		                 .service = METER_SERVICE(meter->label),
		                 .outcome = audited ? OUTCOME_WOULD_DENY : OUTCOME_ALLOW };
	struct attribution found = attribute(sandbox, &key, &tally);

	use_describe(use, found.name ?: attribution_latest_name(sandbox, &meter->address),
	             found.rule);
	if (audited || use->rule)
		return true;
	return !address_is_stand_in(&address) && (!sandbox->job || use->name);
}

/* The cache's entry goes first, since only the map leads a later daemon to it. */
static int take_meter(const struct kernel_ops *kernel, const struct meter_key *key, __u64 *sent)
{
	struct cached_meter *entry = meter_cache_entry(kernel->meter_accounts(), key);
	__u64 cached = 0;

	if (meter_key_equal(&entry->key, key)) {
		cached = __atomic_exchange_n(&entry->sent, 0, __ATOMIC_RELAXED);
		__atomic_store_n(&entry->key.label, 0, __ATOMIC_RELEASE);
	}

	int result = kernel->map_take(MAP_METERS, key, sent);

	if (!result)
		*sent += cached;
	return result;
}

/* Takes a meter out of the kernel and logs it. No hook may be adding to it. */
static void collect(struct sandbox *sandbox, struct meter_key key)
{
	AUTO(use_clear) struct use unkept = { 0 };
	__u64 sent;

	if (take_meter(kernel_of(sandbox), &key, &sent))
		return;
	__atomic_sub_fetch(&account_of(sandbox)->held, 1, __ATOMIC_RELAXED);
	key.label = METER_IN_PERIOD(key.label, 0);

	struct uses *uses = need_uses(sandbox);
	struct use *use = table_get(&uses->by_meter, &key, sizeof(key));

	if (!use) {
		if (!describe_again(sandbox, &key, &unkept))
			return;
		use = need_use(uses, &key) ?: &unkept;
		if (use != &unkept) {
			use->name = TAKE(unkept.name);
			use->rule = TAKE(unkept.rule);
		}
	}
	use->active = true;
	log_use(sandbox, &key, use, sent);
}

static bool is_unadopted(const struct sandbox_manager *manager, __u32 id)
{
	return table_get(&manager->unadopted, &id, sizeof(id));
}

static void add_to_batch(const void *key, const void *value, void *context)
{
	const struct sandbox_manager *manager = context;
	const struct meter_key *meter = key;

	(void)value;
	if (METER_PERIOD(meter->label) != manager->kernel->settings()->meter_period)
		*APPEND(manager->usage->batch, manager->usage->batch_count) = *meter;
}

/* The meters of a sandbox that is not adopted yet stay in the kernel, within its quota. */
static void collect_from_batch(struct sandbox_manager *manager)
{
	struct meter_key key = manager->usage->batch[--manager->usage->batch_count];
	struct sandbox *sandbox = sandbox_by_id(manager, key.sandbox);

	if (sandbox)
		collect(sandbox, key);
	else if (!is_unadopted(manager, key.sandbox))
		take_meter(manager->kernel, &key, &(__u64){ 0 });
}

/* Periods */

/* Logs and forgets the uses that had no traffic since the last sweep, or with `all` every one. */
static void sweep(struct sandbox_manager *manager, struct uses *uses, bool all)
{
	const struct sandbox *sandbox = sandbox_by_id(manager, uses->sandbox);
	struct use *use;

	if (sandbox) {
		table_foreach(&uses->by_meter, use) {
			struct meter_key key = *(const struct meter_key *)cursor.key;

			if (use->active && !all) {
				use->active = false;
				continue;
			}
			log_use(sandbox, &key, use, 0);
			use_free(table_remove(&uses->by_meter, &key, sizeof(key)));
		}
		log_unlisted(sandbox, uses);
	}
	if (!sandbox || !uses->by_meter.count)
		uses_free(table_remove(&manager->usage->by_sandbox, &uses->sandbox, sizeof(__u32)));
}

/* If a table grows meanwhile, or a read fails, the next period's pass collects what was missed. */
static bool collect_next(void *context)
{
	struct sandbox_manager *manager = context;
	struct usage *usage = manager->usage;
	struct uses *uses;

	if (usage->batch_count) {
		collect_from_batch(manager);
	} else if (!usage->map_cursor.done) {
		int result = manager->kernel->map_read_batch(MAP_METERS, &usage->map_cursor,
		                                             add_to_batch, manager);

		if (result)
			complain("cannot read the counts of bytes sent: %s; they are logged later",
			         strerror(-result));
	} else if ((uses = table_next(&usage->by_sandbox, &usage->sweep_cursor))) {
		sweep(manager, uses, false);
	} else {
		free(TAKE(usage->batch));
		usage->collecting = false;
	}
	return usage->collecting;
}

/* The hooks open new meters from here on, with fresh quotas. */
static void end_period(struct sandbox_manager *manager)
{
	struct meter_accounts *accounts = manager->kernel->meter_accounts();

	for (__u32 i = 0; i < MAX_SANDBOXES; i++) {
		struct meter_account *account = &accounts->slots[i];

		if (!READ_ONCE(account->opened) && !READ_ONCE(account->unlisted))
			continue;

		__u32 id = manager->kernel->slot(i)->sandbox;
		const struct sandbox *sandbox = sandbox_by_id(manager, id);

		if (sandbox)
			need_uses(sandbox);
		if (!is_unadopted(manager, id))
			__atomic_store_n(&account->opened, 0, __ATOMIC_RELAXED);
	}
	__atomic_store_n(&accounts->opened, 0, __ATOMIC_RELAXED);
	__atomic_add_fetch(&manager->kernel->settings()->meter_period, 1, __ATOMIC_SEQ_CST);
}

void usage_tick(struct sandbox_manager *manager)
{
	struct usage *usage = manager->usage;

	if (usage->ticks_to_wait && !--usage->ticks_to_wait) {
		usage->map_cursor = (struct map_cursor){ 0 };
		usage->sweep_cursor = (struct table_cursor){ 0 };
		task_run(usage->collector);
	}
	if (usage->collecting || manager->now() < usage->period_end)
		return;
	end_period(manager);
	usage->period_end = manager->now() + usage->interval;
	usage->ticks_to_wait = GRACE_TICKS;
	usage->collecting = true;
}

/* The life cycle */

/* What adopted sandboxes have sent is logged at once, so that restarts cannot put it off. */
void usage_start(struct sandbox_manager *manager, __u64 interval)
{
	struct usage *usage = manager->usage = xalloc(sizeof(*usage));

	usage->interval = interval ?: USAGE_DEFAULT_INTERVAL;
	usage->period_end = manager->now() + (manager->by_id.count ? 0 : usage->interval);
	usage->collector = task_new(manager->loop, manager->now, collect_next, manager);
}

void usage_stop(struct sandbox_manager *manager)
{
	struct usage *usage = manager->usage;
	struct uses *uses;

	if (!usage)
		return;
	table_foreach(&usage->by_sandbox, uses)
		sweep(manager, uses, true);
	table_clear(&usage->by_sandbox, uses_free);
	task_free(usage->collector);
	free(usage->batch);
	free(TAKE(manager->usage));
}

static void collect_if_own(const void *key, const void *value, void *context)
{
	const struct meter_key *meter = key;
	struct sandbox *sandbox = context;

	(void)value;
	if (meter->sandbox == sandbox->subject.id)
		collect(sandbox, *meter);
}

/* The uses nearly always lead to all of its meters, which saves reading the whole map. */
void usage_finish(struct sandbox *sandbox)
{
	const struct meter_account *account = account_of(sandbox);
	__u8 period = kernel_of(sandbox)->settings()->meter_period;
	struct uses *uses = need_uses(sandbox);

	for (struct table_cursor cursor = { 0 }; table_next(&uses->by_meter, &cursor);) {
		struct meter_key key = *(const struct meter_key *)cursor.key;

		for (int age = 1; age >= 0 && account->held > 0; age--) {
			key.label = METER_IN_PERIOD(key.label, period - age);
			collect(sandbox, key);
		}
	}
	for (struct map_cursor cursor = { 0 }; account->held > 0 && !cursor.done;)
		if (kernel_of(sandbox)->map_read_batch(MAP_METERS, &cursor, collect_if_own,
		                                       sandbox))
			complain("cannot read all the counts of bytes that %s sent",
			         sandbox->subject.name);
	sweep(sandbox->manager, uses, true);
}
