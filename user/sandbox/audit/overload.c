#include "sandbox/audit/overload.h"

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/worklist.h"
#include "shared/portable.h"

static const char *const sentences[OVERLOADS] = {
	[OVERLOAD_EVENTS] = "denials came too fast to be logged one by one",
	[OVERLOAD_LOOKUPS] = "look-ups failed because they came too fast or the daemon was down",
	[OVERLOAD_FLOWS] = "its table of flows is full, so new connections are reset",
	[OVERLOAD_DATAGRAM_FLOWS] = "its table of UDP flows is full, so a new flow to a name lasts "
				    "only as long as the address stays learned",
	[OVERLOAD_BINDINGS] =
		"its table of learned addresses is full, so the least recently used are evicted",
	[OVERLOAD_BINDINGS_IN_USE] = "its table of learned addresses is full, and all are in use, "
				     "so look-ups of new ones fail",
	[OVERLOAD_NAMESPACES] =
		"the daemon's table of network namespaces is full, so look-ups in the least "
		"recently used are slower, and new links there are found late; raise the daemon's "
		"limit of open files",
	[OVERLOAD_GATEWAY] =
		"it has its share of the gateway's connections or requests, so new ones fail",
	[OVERLOAD_ASKS] = "too many of its requests wait for an answer, so new ones are denied",
};

void overload_note(struct sandbox *sandbox, enum overload kind)
{
	struct overloads *overloads = &sandbox->overloads;

	overloads->happened[kind] = sandbox_now(sandbox);
	if (sandbox_is_recent(sandbox, overloads->logged[kind]))
		return;
	overloads->logged[kind] = sandbox_now(sandbox);
	sandbox_notice(sandbox, "table-full", NULL, "%s", sentences[kind]);
}

void overload_note_eviction(struct sandbox *sandbox, size_t count)
{
	sandbox->overloads.evicted += count;
	sandbox->manager->statistics.evicted += count;
	overload_note(sandbox, count ? OVERLOAD_BINDINGS : OVERLOAD_BINDINGS_IN_USE);
}

void overload_drop_lookup(struct sandbox *sandbox)
{
	__atomic_add_fetch(&sandbox->slot->lookups_lost, 1, __ATOMIC_RELAXED);
	worklist_add(sandbox, WAITING_FLUSH);
}

static void log_count(struct sandbox *sandbox, enum overload kind, const char *notice,
                      const char *field, __u64 count)
{
	if (!count)
		return;
	sandbox->overloads.happened[kind] = sandbox_now(sandbox);
	sandbox_notice(sandbox, notice, json_pack("{s:I}", field, (json_int_t)count), "%llu %s",
	               count, sentences[kind]);
}

void overload_flush(struct sandbox *sandbox)
{
	struct slot *slot = sandbox->slot;
	__u64 lost = READ_ONCE(slot->lost[OUTCOME_DENY]) +
	             READ_ONCE(slot->lost[OUTCOME_WOULD_DENY]) - sandbox->notes->lost_logged;
	__u32 lookups = READ_ONCE(slot->lookups_lost) - sandbox->notes->lookups_lost_logged;

	log_count(sandbox, OVERLOAD_EVENTS, "lost", "count", lost);
	log_count(sandbox, OVERLOAD_LOOKUPS, "lookups-dropped", "lookups", lookups);
	sandbox->manager->statistics.lost += lost;
	sandbox->manager->statistics.lookups_dropped += lookups;
	sandbox->notes->lost_logged += lost;
	sandbox->notes->lookups_lost_logged += lookups;
	if (__atomic_exchange_n(&slot->flows_refused, 0, __ATOMIC_RELAXED))
		overload_note(sandbox, OVERLOAD_FLOWS);
	if (__atomic_exchange_n(&slot->datagram_untracked, false, __ATOMIC_RELAXED))
		overload_note(sandbox, OVERLOAD_DATAGRAM_FLOWS);
}

void overload_describe(const struct sandbox *sandbox, json_t *problems)
{
	for (enum overload kind = 0; kind < OVERLOADS; kind++)
		if (sandbox_is_recent(sandbox, sandbox->overloads.happened[kind]))
			json_array_append_new(problems, json_string(sentences[kind]));
}
