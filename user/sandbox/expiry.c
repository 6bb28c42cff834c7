#include "sandbox/expiry.h"

#include "policy/grant.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/gateway/asks.h"
#include "sandbox/targets/cut.h"
#include "shared/portable.h"
#include "util/clock.h"
#include "util/units.h"

static bool is_unlogged(const struct sandbox *sandbox, const struct rule *rule)
{
	return rule->until > sandbox->notes->expiry_logged_until && rule->until != LONG_AGO;
}

static __u64 next_expiry(const struct sandbox *sandbox)
{
	const struct rules *rules = sandbox->rules;
	__u64 logged = sandbox->notes->expiry_logged_until;
	__u64 next = sandbox->slot->deadline > logged ? sandbox->slot->deadline : FOREVER;

	for (size_t i = 0; i < rules->timed_count; i++)
		if (is_unlogged(sandbox, rules->timed[i]) && rules->timed[i]->until < next)
			next = rules->timed[i]->until;
	return next;
}

static void log_expiries(struct sandbox *sandbox, __u64 now)
{
	const struct rules *rules = sandbox->rules;
	struct notes *notes = sandbox->notes;

	for (size_t i = 0; i < rules->timed_count; i++) {
		const struct rule *rule = rules->timed[i];

		if (!is_unlogged(sandbox, rule) || rule->until > now)
			continue;
		/* A document's rules follow each other, and get one notice. */
		if (rule_is_grant(rule))
			sandbox_notice(sandbox, "grant-expired",
			               json_pack("{s:s}", "rule", rule->text),
			               "the grant has ended");
		else if (!i || rules->timed[i - 1]->until != rule->until)
			sandbox_notice(
				sandbox, "policy-expired", json_pack("{s:s}", "rule", rule->text),
				"the allowances of the document with %s have ended", rule->origin);
	}
	if (sandbox->slot->deadline > notes->expiry_logged_until && sandbox->slot->deadline <= now)
		sandbox_notice(sandbox, "timeout", NULL, "its time is up, so it is locked down");
	notes->cut_pending = true;
	notes->expiry_logged_until = now;
}

void expiry_check(struct sandbox *sandbox)
{
	struct slot *slot = sandbox->slot;
	bool spent = READ_ONCE(slot->exhausted) >= slot->budget;
	__u64 now = sandbox_now(sandbox);

	if (spent && !sandbox->notes->budget_logged) {
		sandbox_notice(sandbox, "budget-spent", NULL, "it has sent its %s",
		               size_format(slot->budget).text);
		sandbox->notes->cut_pending = true;
	}
	sandbox->notes->budget_logged = spent;
	if (next_expiry(sandbox) <= now)
		log_expiries(sandbox, now);
	if (sandbox->notes->cut_pending) {
		cut_connections(sandbox);
		asks_review(sandbox, NULL);
	}
}

static void on_timer(int fd, short what, void *sandbox)
{
	(void)fd, (void)what;
	expiry_check(sandbox);
	expiry_arm(sandbox);
}

void expiry_arm(struct sandbox *sandbox)
{
	__u64 next = next_expiry(sandbox), now = sandbox_now(sandbox);
	__u64 wait = (next > now ? next - now : 0) + MILLISECOND;

	if (next == FOREVER)
		return;
	sandbox->expiry_timer =
		sandbox->expiry_timer ?: evtimer_new(sandbox->manager->loop, on_timer, sandbox);
	evtimer_add(sandbox->expiry_timer,
	            &((struct timeval){ wait / SECOND, wait % SECOND / 1000 }));
}
