#include "sandbox/gateway/permits.h"

#include <errno.h>
#include <string.h>

#include "gateway/permit.h"
#include "policy/name.h"
#include "policy/routes.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/gateway/destination.h"
#include "sandbox/gateway/held.h"
#include "sandbox/gateway/reports.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/gateway/trust.h"
#include "sandbox/lookup/proxies.h"
#include "shared/gate.h"
#include "util/jail.h"
#include "util/net.h"

#define MAX_NAMES_TRIED 16

/* A permit, with the texts that it points to. */
struct draft {
	struct permit permit;
	char **texts;
	size_t text_count;
};

static void draft_clear(struct draft *draft)
{
	for (size_t i = 0; i < draft->text_count; i++) {
		explicit_bzero(draft->texts[i], strlen(draft->texts[i]));
		free(draft->texts[i]);
	}
	free(draft->texts);
	permit_clear(&draft->permit);
}

/* Takes over the text, which may be NULL. */
static const char *keep(struct draft *draft, char *text)
{
	if (text)
		*APPEND(draft->texts, draft->text_count) = text;
	return text;
}

enum sniffing permits_sniffing(const struct sandbox *sandbox, const struct steered *steered)
{
	struct verdict verdict = destination_evaluate(sandbox, &steered->to, 0, CHECK_NONE).verdict;

	if (verdict.checks || verdict.routes & ROUTE_DECRYPT)
		return SNIFF_ALWAYS;
	if (held_is_unlisted(sandbox, &steered->to))
		return SNIFF_BRIEFLY; /* the rule that approves it may have a name check */
	return steered->to.port == 80 || steered->to.port == 443 ? SNIFF_BRIEFLY : SNIFF_NEVER;
}

static bool may_reach(const struct sandbox *sandbox, const struct gateway_call *call,
                      const struct address *address)
{
	struct decision decision = destination_decide(sandbox, call, address);

	return !verdict_blocks(&decision.verdict, decision.question.word);
}

static struct verdict verdict_by_name(const struct sandbox *sandbox, struct destination to,
                                      const char *name)
{
	to.name = name;
	return ruleset_explain(sandbox->rules->ruleset, &to, sandbox_now(sandbox)).verdict;
}

/* The name to ask the proxy for, or NULL to go directly. It is always one that the sandbox has
 * looked up, since a client that needs no name check may present any. */
static const char *proxied_name(const struct sandbox *sandbox, const struct gateway_call *call,
                                struct destination to)
{
	struct address address = address_canonical(to.address);
	const struct bound_address *at = bindings_at(sandbox->bindings, &address);
	const struct binding *binding = presented_binding(sandbox, call);

	if (binding && verdict_by_name(sandbox, to, binding->name->text).routes & ROUTE_PROXY)
		return binding->name->text;
	binding = at && !binding ? LIST_FIRST(&at->names) : NULL;
	for (int i = 0; binding && i < MAX_NAMES_TRIED;
	     i++, binding = LIST_NEXT(binding, by_address)) {
		struct verdict verdict = verdict_by_name(sandbox, to, binding->name->text);

		if (verdict.routes == ROUTE_PROXY &&
		    (!verdict.checks || sandbox->rules->policy->audit))
			return binding->name->text;
	}
	return NULL;
}

/* Without the gateway, a client would find at once that an address has no route, and try the name's
 * next one. Here its connect() has succeeded already. */
static struct address choose_server(const struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct address *dialled = &call->from.steered.to.address;
	const struct binding *presented = presented_binding(sandbox, call), *each;

	if (!presented || destination_is_routable(dialled))
		return *dialled;
	TAILQ_FOREACH(each, &sandbox->bindings->by_age, by_age)
		if (each->name == presented->name && each->expires > sandbox_now(sandbox) &&
		    !bindings_held_at(sandbox->bindings, &each->at->address) &&
		    !address_is_loopback(&each->at->address) &&
		    destination_is_routable(&each->at->address) &&
		    may_reach(sandbox, call, &each->at->address))
			return each->at->address;
	return *dialled;
}

/* In full, or in a short form. */
static bool secret_covers(const struct secret *secret, const struct destination *to)
{
	bool covers = secret_is_for(secret, to->name, to->service);

	for (size_t i = 0; !covers && i < search_count(to->search); i++) {
		AUTO_FREE char *short_name = search_shorten(to->search, i, to->name);

		covers = short_name && secret_is_for(secret, short_name, to->service);
	}
	return covers;
}

/* A value goes only to the name that HAProxy verifies, which is the one that was presented. Under
 * another spelling of the host, the placeholder stands for itself. */
static bool add_secrets(struct draft *draft, struct sandbox *sandbox, const char *presented,
                        const struct destination *to)
{
	const struct policy *policy = sandbox->rules->policy;
	struct permit *permit = &draft->permit;

	for (size_t i = 0; i < policy->secret_count; i++) {
		const struct secret *secret = &policy->secrets[i];
		bool verified = secret_is_for(secret, presented, to->service);

		if (!verified && !secret_covers(secret, to))
			continue;

		struct secret_value held = secrets_get(sandbox, secret);

		if (!held.value) {
			event_builder_gateway_error(sandbox, "the secret %s has no value",
			                            secret->name);
			return false;
		}
		*APPEND(permit->secrets, permit->secret_count) = (struct permit_secret){
			keep(draft, xstrdup(held.placeholder)),
			keep(draft, xstrdup(verified ? held.value : held.placeholder)),
			secret->header, secret->exclusive
		};
		if (secret->file)
			permit->refresh_at = sandbox_now(sandbox) + SECRET_FILE_INTERVAL;
	}
	return true;
}

static void draw_up(struct draft *draft, struct sandbox *sandbox, const struct gateway_call *call)
{
	struct permit *permit = &draft->permit;

	*permit = (struct permit){ .word = sandbox->slot->word, .refresh_at = FOREVER };
	if (!may_reach(sandbox, call, &call->from.steered.to.address))
		return;

	struct destination to = destination_of(sandbox, call);
	struct address address = address_canonical(to.address);
	bool named = to.name && name_is_plain(call->name);
	bool decrypts = named && verdict_by_name(sandbox, to, to.name).routes & ROUTE_DECRYPT;
	const char *proxied =
		sandbox->rules->policy->proxy ? proxied_name(sandbox, call, to) : NULL;

	if (sandbox->rules->policy->ask)
		permit->until = held_allowed_until(sandbox, call);
	if (bindings_held_at(sandbox->bindings, &address) && (!proxied || !permit->until))
		return;
	if (!call->from.in_own_netns && !proxied &&
	    (address_is_loopback(&address) || address_is_unspecified(&address))) {
		event_builder_gateway_error(sandbox, "the gateway cannot reach the loopback of "
		                                     "another network namespace");
		return;
	}
	if (proxied) {
		const char *login = secrets_proxy_auth(sandbox);

		permit->authority =
			keep(draft, xasprintf("%s:%u", proxied, SERVICE_PORT(to.service)));
		permit->login = keep(draft, login ? xstrdup(login) : NULL);
	}
	permit->server =
		proxied || call->kind != GATEWAY_OPEN ? *to.address : choose_server(sandbox, call);
	permit->private = !proxied && (to.own_address || guard_length(&address)) &&
	                  !ruleset_needs_no_private(sandbox->rules->ruleset, &to);
	/* A connection that is decrypted stays so, even if a reload has ended the need. */
	if (named && (decrypts || call->kind == GATEWAY_RENEW))
		permit->rules =
			ruleset_request_rules(sandbox->rules->ruleset, &to, &permit->rule_count);
	if (decrypts && call->kind != GATEWAY_TUNNEL)
		permit->way =
			add_secrets(draft, sandbox, call->name, &to) ? WAY_DECRYPT : WAY_REFUSE;
	else if (proxied || call->kind != GATEWAY_TUNNEL)
		permit->way = proxied ? WAY_TUNNEL : WAY_DIRECT;
}

/* As root's, a pod's connection would pass another pod's `inbound: deny`, and any sandbox's would
 * reach the console on loopback. */
static int connect_upstream(const struct sandbox *sandbox, const struct address *address,
                            __u16 port)
{
	bool as_jail = sandbox_is_pod(sandbox) || address_is_loopback(address) ||
	               address_is_unspecified(address);
	int fd = socket_connect_as(as_jail ? JAIL_FIRST_UID : SOCKET_OWN_USER, address, port,
	                           SOCK_STREAM);

	if (fd >= 0)
		socket_prepare_for_relay(fd);
	return fd;
}

/* The relay counts the attempts, and each takes the next address that has a route. */
static int connect_to_proxy(struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct proxy *proxy = sandbox->rules->policy->proxy;
	const struct address *addresses;
	size_t count = proxies_addresses(sandbox->manager, proxy, &addresses), skip = call->number;

	for (size_t i = 0; i < count; i++)
		if (destination_is_routable(&addresses[i]) && !skip--)
			return connect_upstream(sandbox, &addresses[i], proxy->port);
	return -EHOSTUNREACH;
}

/* Says why, if it fails. */
static int open_way(struct sandbox *sandbox, const struct permit *permit,
                    const struct gateway_backend *backend, const struct gateway *gateway,
                    const struct gateway_call *call)
{
	const struct proxy *proxy = sandbox->rules->policy->proxy;
	int fd;

	switch (permit->way) {
	case WAY_DECRYPT:
		fd = backend->connect(gateway, call->check == CHECK_TLS ? SOCKET_TLS : SOCKET_HTTP);
		if (fd < 0)
			reports_gateway_down(sandbox, call, "HAProxy is down, or has stalled");
		return fd;
	case WAY_TUNNEL:
		fd = connect_to_proxy(sandbox, call);
		if (fd < 0)
			event_builder_gateway_error(
				sandbox, "%s: cannot connect to the proxy %s:%u: %s",
				permit->authority, proxy->host.text, proxy->port,
				*call->detail ? call->detail : strerror(-fd));
		return fd;
	case WAY_DIRECT:
		fd = connect_upstream(sandbox, &permit->server, call->from.steered.to.port);
		if (fd < 0)
			event_builder_gateway_error(sandbox, "cannot connect to %s: %s",
			                            address_format(&permit->server).text,
			                            strerror(-fd));
		return fd;
	default:
		return -EPERM;
	}
}

void permits_answer(struct sandbox *sandbox, const struct gateway_backend *backend,
                    struct gateway *gateway, const struct gateway_call *asked)
{
	AUTO(draft_clear) struct draft draft = { 0 };
	struct gateway_call redirected = *asked, *call = &redirected;
	struct hold_answer hold = { .step = HOLD_REFUSE };
	int fd = -1;

	if (sandbox && call->check < CHECK_COUNT)
		hold = held_answer(sandbox, call);
	if (hold.step == HOLD_WAIT) {
		backend->answer(gateway, call,
		                json_pack("{s:s, s:i}", "kind", "hold", "seconds", hold.seconds),
		                -1);
		return;
	}
	if (hold.step == HOLD_REDIRECT)
		call->from.steered.to.address = hold.server;
	if (hold.step != HOLD_REFUSE)
		draw_up(&draft, sandbox, call);
	draft.permit.redirects = hold.step == HOLD_REDIRECT;
	if (draft.permit.way != WAY_REFUSE)
		held_log_release(sandbox, asked);
	if (call->kind == GATEWAY_CERTIFICATE) {
		bool decrypts = draft.permit.way == WAY_DECRYPT;
		const char *pem =
			keep(&draft, decrypts ? trust_issue(sandbox->manager, call->name) : NULL);

		backend->answer(gateway, call,
		                json_pack("{s:s, s:s*}", "kind", "certificate", "pem", pem),
		                pem ? backend->connect(gateway, SOCKET_ADMIN) : -1);
		return;
	}
	if (call->kind != GATEWAY_RENEW && draft.permit.way != WAY_REFUSE)
		fd = open_way(sandbox, &draft.permit, backend, gateway, call);
	backend->answer(gateway, call, permit_to_json(&draft.permit), fd);
}
