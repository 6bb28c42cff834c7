#include "sandbox/lookup/prefetch.h"

#include <arpa/nameser.h>
#include <string.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/commit.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/quota.h"
#include "sandbox/targets/cut.h"

/* More names would only evict each other. */
#define MAX_NAMES (SANDBOX_MAX_BINDINGS / 4)
#define AT_ONCE 16

/* With a silent upstream, old connections are not held for longer than this and one more time-out.
 */
#define TIME_LIMIT (5 * SECOND)

struct prefetch {
	struct sandbox_manager *manager;
	__u32 sandbox;
	const struct ruleset *old;
	const struct search_list *search; /* valid only while the names are listed */
	char **names;
	size_t name_count;
	size_t asked, answered; /* queries: each name has one for A and one for AAAA */
	bool asking, cuts_when_done;
	__u64 deadline;
};

static void add_name(struct prefetch *prefetch, const char *name)
{
	if (prefetch->name_count < MAX_NAMES &&
	    !(prefetch->old && ruleset_explain_searched(prefetch->old, name, prefetch->search,
	                                                prefetch->manager->now())
	                               .verdict.until))
		*APPEND(prefetch->names, prefetch->name_count) = xstrdup(name);
}

static void list_name(const char *name, void *context)
{
	struct prefetch *prefetch = context;

	add_name(prefetch, name);
	for (size_t i = 0; i < prefetch->search->count; i++) {
		AUTO_FREE char *full = search_expand(prefetch->search, i, name);

		if (full)
			add_name(prefetch, full);
	}
}

static void finish(struct prefetch *prefetch)
{
	struct sandbox *sandbox = sandbox_by_id(prefetch->manager, prefetch->sandbox);

	if (sandbox && prefetch->cuts_when_done && !sandbox->ending) {
		sandbox->notes->cut_pending = true;
		sandbox_flag(sandbox, WORD_PREFETCHING, false);
		cut_connections(sandbox);
	}
	for (size_t i = 0; i < prefetch->name_count; i++)
		free(prefetch->names[i]);
	free(prefetch->names);
	free(prefetch);
}

static void ask_more(struct prefetch *prefetch);

static void on_answer(const __u8 *message, size_t size, void *context)
{
	struct prefetch *prefetch = context;

	/* No answer at all means that the sandbox or the daemon is ending. */
	if (!size)
		prefetch->deadline = prefetch->cuts_when_done = 0;
	event_builder_note_answer(sandbox_by_id(prefetch->manager, prefetch->sandbox), message,
	                          size);
	prefetch->answered++;
	ask_more(prefetch);
}

static void ask(struct prefetch *prefetch, const char *name, ns_type type)
{
	struct dns_asker asker = { .sandbox = prefetch->sandbox, .background = true };
	__u8 query[NS_PACKETSZ] = { [5] = 1 /* one question */ }, *end = query + NS_HFIXEDSZ;

	ns_name_pton(name, end, NS_MAXCDNAME);
	end += strlen((char *)end) + 1;
	NS_PUT16(type, end);
	NS_PUT16(ns_c_in, end);
	lookups_datagram(prefetch->manager, &asker, query, end - query, on_answer, prefetch);
}

/* An answer may come before ask() returns. */
static void ask_more(struct prefetch *prefetch)
{
	if (prefetch->asking)
		return;
	prefetch->asking = true;
	while (prefetch->asked < 2 * prefetch->name_count &&
	       prefetch->asked - prefetch->answered < AT_ONCE &&
	       prefetch->manager->now() < prefetch->deadline) {
		size_t query = prefetch->asked++;

		ask(prefetch, prefetch->names[query / 2], query % 2 ? ns_t_aaaa : ns_t_a);
	}
	prefetch->asking = false;
	if (prefetch->asked == prefetch->answered)
		finish(prefetch);
}

void prefetch_start(struct sandbox *sandbox, const struct ruleset *old)
{
	struct prefetch *prefetch = xalloc(sizeof(*prefetch));

	*prefetch =
		(struct prefetch){ .manager = sandbox->manager,
		                   .sandbox = sandbox->subject.id,
		                   .old = old,
		                   .search = &sandbox->bindings->search,
		                   .cuts_when_done = !old && sandbox->slot->word & WORD_PREFETCHING,
		                   .deadline = sandbox_now(sandbox) + TIME_LIMIT };
	if (old != sandbox->rules->ruleset && sandbox_is_populated(sandbox))
		ruleset_each_exact_name(sandbox->rules->ruleset, list_name, prefetch);
	ask_more(prefetch);
}
