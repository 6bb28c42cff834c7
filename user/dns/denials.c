#include "dns/denials.h"

#include <string.h>

#include "dns/name.h"
#include "util/clock.h"

/* How long a report is held back, and how long a name counts as just asked. */
#define HOLD_TIME (250 * MILLISECOND)
#define RECENT_TIME (2 * SECOND)

#define MAX_HELD 64
#define MAX_RECENT 64

struct held {
	struct dns_asker asker;
	char *name;
	bool for_service;
	__u64 due;
};

/* One sandbox's latest denials. */
struct history {
	struct dns_denials *denials;
	__u32 sandbox;
	struct event *timer; /* for the oldest held report, or else for `end` */
	__u64 end;
	struct held held[MAX_HELD]; /* oldest first */
	size_t held_count;
	struct {
		__u64 hash, until;
	} recent[MAX_RECENT]; /* a ring */
	size_t recent_count;
};

static void release(struct history *history, size_t index, bool noise)
{
	struct held held = history->held[index];

	memmove(&history->held[index], &history->held[index + 1],
	        (--history->held_count - index) * sizeof(held));
	history->denials->gate->denied(history->denials->gate->context, &held.asker, held.name,
	                               noise);
	free(held.name);
}

static void free_history(void *value)
{
	struct history *history = value;

	while (history->held_count)
		release(history, 0, false);
	event_free(history->timer);
	free(history);
}

static void arm_timer(struct history *history, __u64 now)
{
	__u64 due = history->held_count ? history->held[0].due : history->end;
	__u64 wait = due > now ? due - now : 0;

	evtimer_add(history->timer, (&(struct timeval){ wait / SECOND, wait % SECOND / 1000 }));
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
	struct history *history = context;
	__u64 now = clock_now();

	(void)fd, (void)what;
	while (history->held_count && history->held[0].due <= now)
		release(history, 0, false);
	if (history->end <= now)
		dns_denials_forget(history->denials, history->sandbox);
	else
		arm_timer(history, now);
}

static struct history *history_of(struct dns_denials *denials, __u32 sandbox)
{
	struct history *history = table_get(&denials->sandboxes, &sandbox, sizeof(sandbox));

	if (!history) {
		history = xalloc(sizeof(*history));
		history->denials = denials;
		history->sandbox = sandbox;
		history->timer = evtimer_new(denials->loop, on_timer, history);
		table_put(&denials->sandboxes, &sandbox, sizeof(sandbox), history);
	}
	return history;
}

static void remember(struct history *history, const char *name, __u64 now)
{
	size_t slot = history->recent_count++ % MAX_RECENT;

	history->recent[slot].hash = hash_bytes(name, strlen(name));
	history->recent[slot].until = history->end = now + RECENT_TIME;
}

static bool was_just_asked(const struct history *history, const char *name, __u64 now)
{
	__u64 hash = hash_bytes(name, strlen(name));

	for (size_t i = 0; i < MAX_RECENT; i++)
		if (history->recent[i].hash == hash && history->recent[i].until > now)
			return true;
	return false;
}

/* The host's search list, then a container's, then NULL. */
static const char *search_domain(const struct history *history, size_t index)
{
	const struct dns_config *config = history->denials->config;
	const struct dns_gate *gate = history->denials->gate;

	if (index < config->search_count)
		return config->search[index];
	return gate->engine_search ? gate->engine_search(gate->context, history->sandbox,
	                                                 index - config->search_count)
	                           : NULL;
}

static bool expands(const struct history *history, const char *name, const char *stem)
{
	size_t length = strlen(stem);

	if (strncmp(name, stem, length) != 0)
		return false;
	for (size_t i = 0; search_domain(history, i); i++)
		if (dns_name_stem(name, search_domain(history, i)) == length)
			return true;
	return false;
}

/* Releases as noise the look-ups that were only steps towards this one. */
static void release_steps(struct history *history, const char *name, bool for_service)
{
	for (size_t i = 0; i < history->held_count;) {
		const struct held *held = &history->held[i];

		if (expands(history, held->name, name) ||
		    (held->for_service && !for_service && !strcmp(held->name, name)))
			release(history, i, true);
		else
			i++;
	}
}

static void hold(struct history *history, struct held held, __u64 now)
{
	if (history->held_count == MAX_HELD)
		release(history, 0, false);
	history->held[history->held_count++] = held;
	if (history->held_count == 1)
		arm_timer(history, now);
}

enum intent {
	MEANT,
	UNCLEAR,
	NOISE
};

static enum intent judge(const struct history *history, const char *name, __u64 now)
{
	const struct dns_denials *denials = history->denials;
	enum intent intent = MEANT;

	if (dns_name_stem(name, "in-addr.arpa") || dns_name_stem(name, "ip6.arpa"))
		return NOISE;
	for (size_t i = 0; search_domain(history, i); i++) {
		size_t length = dns_name_stem(name, search_domain(history, i));

		if (!length)
			continue;

		AUTO_FREE char *stem = xstrndup(name, length);

		if (was_just_asked(history, stem, now) ||
		    denials->gate->terms(denials->gate->context, history->sandbox, stem).access ==
		            DNS_ALLOWED)
			return NOISE;
		intent = UNCLEAR;
	}
	return intent;
}

void dns_denials_report(struct dns_denials *denials, const struct dns_asker *asker,
                        const char *asked)
{
	struct history *history = history_of(denials, asker->sandbox);
	const char *name = dns_name_subject(asked);
	bool for_service = name != asked;
	__u64 now = clock_now();
	enum intent intent = judge(history, name, now);

	release_steps(history, name, for_service);
	remember(history, name, now);
	if (intent == NOISE || (intent == MEANT && !for_service))
		denials->gate->denied(denials->gate->context, asker, name, intent == NOISE);
	else
		hold(history, (struct held){ *asker, xstrdup(name), for_service, now + HOLD_TIME },
		     now);
	if (!evtimer_pending(history->timer, NULL))
		arm_timer(history, now);
}

void dns_denials_forget(struct dns_denials *denials, __u32 sandbox)
{
	struct history *history = table_remove(&denials->sandboxes, &sandbox, sizeof(sandbox));

	if (history)
		free_history(history);
}

void dns_denials_clear(struct dns_denials *denials)
{
	table_clear(&denials->sandboxes, free_history);
}
