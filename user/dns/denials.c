#include "dns/denials.h"

#include <string.h>
#include <sys/param.h>

#include "dns/name.h"
#include "policy/cluster.h"
#include "util/clock.h"
#include "util/text.h"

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
	char *target;  /* of a withheld record for `name`, or NULL */
	__u32 service; /* of that target */
	bool extended; /* `due` has been put off, which happens once */
};

/* One sandbox's latest denials. */
struct history {
	struct dns_denials *denials;
	__u32 sandbox;
	struct event *timer; /* for the next held report, or else for `end` */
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
	const struct dns_gate *gate = history->denials->gate;
	struct held held = history->held[index];

	memmove(&history->held[index], &history->held[index + 1],
	        (--history->held_count - index) * sizeof(held));
	if (held.target)
		gate->withheld(gate->context, &held.asker, held.name, held.target, held.service,
		               noise);
	else
		gate->denied(gate->context, &held.asker, held.name, noise);
	free(held.target);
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
	__u64 due = history->end;

	for (size_t i = 0; i < history->held_count; i++)
		due = MIN(due, history->held[i].due);

	__u64 wait = due > now ? due - now : 0;

	evtimer_add(history->timer, (&(struct timeval){ wait / SECOND, wait % SECOND / 1000 }));
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
	struct history *history = context;
	__u64 now = clock_now();

	(void)fd, (void)what;
	for (size_t i = 0; i < history->held_count;)
		if (history->held[i].due <= now)
			release(history, i, false);
		else
			i++;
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

enum memory {
	ASKED,
	ANSWERED, /* the name itself had an address, so it was not just an attempt of a search */
	FOUND     /* a search for this short name ended with an address */
};

static void remember(struct history *history, enum memory kind, const char *name, __u64 now)
{
	size_t slot = history->recent_count++ % MAX_RECENT;

	history->recent[slot].hash = hash_bytes(name, strlen(name)) + kind;
	history->recent[slot].until = history->end = now + RECENT_TIME;
}

static bool was_just(const struct history *history, enum memory kind, const char *name, __u64 now)
{
	__u64 hash = hash_bytes(name, strlen(name)) + kind;

	for (size_t i = 0; i < MAX_RECENT; i++)
		if (history->recent[i].hash == hash && history->recent[i].until > now)
			return true;
	return false;
}

static const struct search_list *pod_search(const struct dns_denials *denials, __u32 sandbox)
{
	const struct dns_gate *gate = denials->gate;

	return gate->pod_search ? gate->pod_search(gate->context, sandbox) : NULL;
}

/* The host's search list and then a container's, or a pod's; then NULL. */
static const char *search_domain(const struct dns_denials *denials, __u32 sandbox, size_t index)
{
	const struct dns_config *config = denials->config;
	const struct dns_gate *gate = denials->gate;
	const struct search_list *pod = pod_search(denials, sandbox);

	if (pod)
		return index < pod->count ? pod->domains[index] : NULL;
	if (index < config->search_count)
		return config->search[index];
	return gate->engine_search
	               ? gate->engine_search(gate->context, sandbox, index - config->search_count)
	               : NULL;
}

static const char *domain_at(const struct history *history, size_t index)
{
	return search_domain(history->denials, history->sandbox, index);
}

static bool expands(const struct history *history, const char *name, const char *stem)
{
	size_t length = strlen(stem);

	if (strncmp(name, stem, length) != 0)
		return false;
	for (size_t i = 0; domain_at(history, i); i++)
		if (dns_name_stem(name, domain_at(history, i)) == length)
			return true;
	return false;
}

/* A search for that stem may be meant to end at the name. A Service's stem need not be short. */
static bool stands_for(const struct dns_denials *denials, __u32 sandbox, const char *stem,
                       const char *name)
{
	return name_is_short(stem) ||
	       (*stem && cluster_has_service(pod_search(denials, sandbox), name));
}

/* Before SERVICE.NAMESPACE.svc.DOMAIN, a pod's search tries the same in its own namespace. */
static char *step_before(const struct search_list *pod, const char *name)
{
	AUTO_FREE char *stem =
		cluster_has_service(pod, name) ? search_stem(pod, CLUSTER_SERVICES, name) : NULL;

	return stem ? xasprintf("%s.%s", stem, pod->domains[CLUSTER_NAMESPACE]) : NULL;
}

/* Releases as noise the look-ups that were only steps towards this one. */
static void release_steps(struct history *history, const char *name, bool for_service)
{
	AUTO_FREE char *before = step_before(pod_search(history->denials, history->sandbox), name);

	for (size_t i = 0; i < history->held_count;) {
		const struct held *held = &history->held[i];

		if (!held->target &&
		    (expands(history, held->name, name) ||
		     (before && !strcmp(held->name, before)) ||
		     (held->for_service && !for_service && !strcmp(held->name, name))))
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
	arm_timer(history, now);
}

enum intent {
	MEANT,
	UNCLEAR,
	NOISE
};

static bool may_resolve(const struct history *history, const char *name)
{
	const struct dns_gate *gate = history->denials->gate;
	struct dns_name_policy terms = gate->terms(gate->context, history->sandbox, name);

	return terms.access == DNS_ALLOWED || terms.access == DNS_AUDITED ||
	       terms.locality == LOCAL_LOOPBACK;
}

/* The client may yet get an address for the short name, by way of its search list. */
static bool has_full_name(const struct history *history, const char *name)
{
	for (size_t i = 0; domain_at(history, i) && name_is_short(name); i++) {
		AUTO_FREE char *full = xasprintf("%s.%s", name, domain_at(history, i));

		if (may_resolve(history, full))
			return true;
	}
	return false;
}

/* The pod's search began with the Service's full name or with NAME.svc, so the client did not mean
 * a name on the internet. */
static bool was_spelled_out(const struct history *history, const struct search_list *pod,
                            const char *name, __u64 now)
{
	if (!cluster_has_service(pod, name))
		return false;

	AUTO_FREE char *stem = search_stem(pod, CLUSTER_DOMAIN, name);
	AUTO_FREE char *from_stem = xasprintf("%s.%s", stem, pod->domains[CLUSTER_NAMESPACE]);
	AUTO_FREE char *from_name = xasprintf("%s.%s", name, pod->domains[CLUSTER_NAMESPACE]);

	return was_just(history, ASKED, from_stem, now) || was_just(history, ASKED, from_name, now);
}

static enum intent judge(const struct history *history, const char *name, __u64 now)
{
	const struct dns_denials *denials = history->denials;
	enum intent intent = has_full_name(history, name) ? UNCLEAR : MEANT;
	const struct search_list *pod = pod_search(denials, history->sandbox);
	bool answered = was_just(history, ANSWERED, name, now);

	if (dns_name_stem(name, "in-addr.arpa") || dns_name_stem(name, "ip6.arpa") ||
	    cluster_cannot_have(pod, name) || (!answered && was_just(history, FOUND, name, now)))
		return NOISE;
	if (was_spelled_out(history, pod, name, now))
		return UNCLEAR;
	for (size_t i = 0; domain_at(history, i); i++) {
		size_t length = dns_name_stem(name, domain_at(history, i));

		if (!length)
			continue;

		AUTO_FREE char *stem = xstrndup(name, length);

		/* A short name's rule allows its full names, so only a deny rule brings one here.
		 */
		if ((!answered && was_just(history, FOUND, stem, now)) ||
		    (was_just(history, ASKED, stem, now) && !has_full_name(history, stem)) ||
		    (!name_is_short(stem) &&
		     denials->gate->terms(denials->gate->context, history->sandbox, stem).access ==
		             DNS_ALLOWED))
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
	remember(history, ASKED, name, now);
	if (intent == NOISE || (intent == MEANT && !for_service))
		denials->gate->denied(denials->gate->context, asker, name, intent == NOISE);
	else
		hold(history,
		     (struct held){ *asker, xstrdup(name), for_service, .due = now + HOLD_TIME },
		     now);
	if (!evtimer_pending(history->timer, NULL))
		arm_timer(history, now);
}

/* apt asks for these two services of every mirror, and uses the name itself if it gets no record.
 */
void dns_denials_report_target(struct dns_denials *denials, const struct dns_asker *asker,
                               const char *asked, const char *target, __u32 service)
{
	if (!text_starts_with(asked, "_http._tcp.") && !text_starts_with(asked, "_https._tcp.")) {
		denials->gate->withheld(denials->gate->context, asker, dns_name_subject(asked),
		                        target, service, false);
		return;
	}

	struct history *history = history_of(denials, asker->sandbox);
	__u64 now = clock_now();

	history->end = now + RECENT_TIME;
	hold(history,
	     (struct held){ *asker, xstrdup(dns_name_subject(asked)), true, now + HOLD_TIME,
	                    xstrdup(target), service, false },
	     now);
}

static bool is_form_of(const struct history *history, const char *name, const char *stem)
{
	return !strcmp(name, stem) || expands(history, name, stem);
}

/* Is the held report an earlier step of a search that has now come to that name? */
static bool leads_to(const struct history *history, const struct held *held, const char *name)
{
	if (held->target || !strcmp(held->name, name))
		return held->target && !strcmp(held->name, name);
	if (expands(history, held->name, name))
		return true;
	for (size_t i = 0; domain_at(history, i); i++) {
		AUTO_FREE char *stem = xstrndup(name, dns_name_stem(name, domain_at(history, i)));

		if (stands_for(history->denials, history->sandbox, stem, name) &&
		    is_form_of(history, held->name, stem))
			return true;
	}
	return false;
}

/* The earlier steps wait for the answer, which may take longer than they are usually held. */
void dns_denials_note_attempt(struct dns_denials *denials, const struct dns_asker *asker,
                              const char *name)
{
	struct history *history =
		table_get(&denials->sandboxes, &asker->sandbox, sizeof(asker->sandbox));

	for (size_t i = 0; history && !asker->background && i < history->held_count; i++) {
		struct held *held = &history->held[i];

		if (held->extended || !leads_to(history, held, name))
			continue;
		held->extended = true;
		held->due = history->end = clock_now() + RECENT_TIME;
	}
}

static void note_found(struct dns_denials *denials, __u32 sandbox, const char *short_name,
                       const char *name)
{
	if (!stands_for(denials, sandbox, short_name, name))
		return;

	struct history *history = history_of(denials, sandbox);
	__u64 now = clock_now();

	remember(history, FOUND, short_name, now);
	remember(history, ANSWERED, name, now);
	if (!evtimer_pending(history->timer, NULL))
		arm_timer(history, now);
}

void dns_denials_note_answer(struct dns_denials *denials, const struct dns_asker *asker,
                             const char *name)
{
	struct history *history =
		table_get(&denials->sandboxes, &asker->sandbox, sizeof(asker->sandbox));
	const char *domain;

	if (asker->background)
		return;
	for (size_t i = 0; history && i < history->held_count;)
		if (leads_to(history, &history->held[i], name))
			release(history, i, true);
		else
			i++;

	/* A client that searches for each family by itself goes on, if the name lacks one. */
	note_found(denials, asker->sandbox, name, name);
	for (size_t i = 0; (domain = search_domain(denials, asker->sandbox, i)); i++) {
		AUTO_FREE char *stem = xstrndup(name, dns_name_stem(name, domain));

		note_found(denials, asker->sandbox, stem, name);
	}
}

bool dns_denials_are_held(const struct dns_denials *denials, __u32 sandbox)
{
	const struct history *history = table_get(&denials->sandboxes, &sandbox, sizeof(sandbox));

	return history && history->held_count;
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
