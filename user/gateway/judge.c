#include "gateway/judge.h"

#include <string.h>

#include "gateway/credentials.h"
#include "policy/hint.h"
#include "policy/words.h"
#include "util/text.h"

#define MAX_SHOWN 200

/* Some servers act on the method in one of these, instead of the request's own. */
static const char *const overriding[] = { "x-http-method-override", "x-http-method",
	                                  "x-method-override" };

/* What the headers say. */
struct head {
	size_t hosts;
	char *other_host; /* one that is not the origin */
	char *foreign;    /* the name of a header with a foreign credential */
	bool malformed;
};

static void head_clear(struct head *head)
{
	free(head->other_host);
	free(head->foreign);
}

static char *copy_of(struct bytes bytes, bool *malformed)
{
	*malformed |= bytes.size && memchr(bytes.at, '\0', bytes.size);
	return xstrndup(bytes.size ? bytes.at : "", bytes.size);
}

static bool is_origin(const struct origin *origin, const char *authority)
{
	size_t length = strlen(origin->name);
	char port[sizeof(":65535")];

	if (strncasecmp(authority, origin->name, length) != 0)
		return false;
	authority += length + (authority[length] == '.');
	snprintf(port, sizeof(port), ":%u", origin->port);
	return !*authority || !strcmp(authority, port);
}

static void note_host(struct head *head, const struct origin *origin, const char *authority)
{
	head->hosts++;
	if (!head->other_host && !is_origin(origin, authority))
		head->other_host = text_clipped(authority, MAX_SHOWN);
}

static bool is_exclusive(const struct permit *permit)
{
	for (size_t i = 0; i < permit->secret_count; i++)
		if (permit->secrets[i].exclusive)
			return true;
	return false;
}

static void note_credential(struct judgement *judgement, struct head *head,
                            const struct permit *permit, const char *name, const char *value)
{
	char *real = credential_swap(permit, name, value);

	if (real)
		*APPEND(judgement->swaps, judgement->swap_count) =
			(struct swap){ xstrdup(name), real };
	else if (*value && !head->foreign && is_exclusive(permit))
		head->foreign = xstrdup(name);
}

static void note_override(struct judgement *judgement, struct head *head, const char *name,
                          const char *value)
{
	for (size_t i = 0; i < ARRAY_SIZE(overriding); i++) {
		if (strcmp(name, overriding[i]) != 0)
			continue;
		head->malformed |= judgement->override && strcmp(judgement->override, value) != 0;
		judgement->override = judgement->override ?: xstrdup(value);
	}
}

/* HAProxy gives the names in lower case. */
static void read_headers(struct judgement *judgement, struct head *head,
                         const struct permit *permit, const struct origin *origin,
                         struct bytes headers)
{
	struct bytes raw_name, raw_value;
	int more;

	while ((more = spop_next_header(&headers, &raw_name, &raw_value)) > 0) {
		AUTO_FREE char *name = copy_of(raw_name, &head->malformed);
		AUTO_FREE char *value = copy_of(raw_value, &head->malformed);

		if (!strcmp(name, "host"))
			note_host(head, origin, value);
		else if (header_holds_credentials(permit, name))
			note_credential(judgement, head, permit, name, value);
		else
			note_override(judgement, head, name, value);
	}
	head->malformed |= more < 0;
}

/* HTTP/2 always sends a whole URL, and HTTP/1.1 may. */
static void read_url(struct judgement *judgement, struct head *head, const struct origin *origin)
{
	const char *url = judgement->url, *mark = *url == '/' ? NULL : strstr(url, "://");

	judgement->target = url;
	if (!mark)
		return;
	mark += strlen("://");
	judgement->target = strchrnul(mark, '/');

	AUTO_FREE char *authority = xstrndup(mark, judgement->target - mark);

	note_host(head, origin, authority);
	head->malformed |= strncasecmp(url, "http://", mark - url) != 0 &&
	                   strncasecmp(url, "https://", mark - url) != 0;
}

static void deny(struct judgement *judgement, enum reason reason, char *detail)
{
	judgement->allowed = false;
	judgement->reason = reason;
	judgement->rule = NULL;
	judgement->detail = detail;
}

static void apply_rules(struct judgement *judgement, const struct permit *permit,
                        const char *method, __u64 now)
{
	struct request_verdict verdict =
		request_decide(permit->rules, permit->rule_count, method, judgement->target, now);

	judgement->judged = method;
	judgement->allowed = verdict.allowed;
	judgement->reason = REASON_REQUEST;
	judgement->rule = verdict.rule;
	judgement->detail = verdict.fault ? xstrdup(verdict.fault) : NULL;
}

static bool has_method(const struct judgement *judgement, const char *method)
{
	return !strcasecmp(judgement->method, method) ||
	       (judgement->override && !strcasecmp(judgement->override, method));
}

static void drop_swaps(struct judgement *judgement)
{
	while (judgement->swap_count) {
		struct swap *swap = &judgement->swaps[--judgement->swap_count];

		free(swap->header);
		free(swap->value);
	}
}

void judge_request(const struct permit *permit, const struct origin *origin,
                   const struct spop_frame *request, __u64 now, struct judgement *judgement)
{
	AUTO(head_clear) struct head head = { 0 };

	*judgement = (struct judgement){ .method = copy_of(request->method, &head.malformed),
		                         .url = copy_of(request->url, &head.malformed) };
	read_url(judgement, &head, origin);
	read_headers(judgement, &head, permit, origin, request->headers);

	/* A server answers these with the request's own headers. */
	bool echoed = permit->secret_count &&
	              (has_method(judgement, "TRACE") || has_method(judgement, "TRACK"));

	if (head.other_host)
		deny(judgement, REASON_NAME_MISMATCH,
		     xasprintf("its Host is '%s'", head.other_host));
	else if (head.malformed || !head.hosts)
		deny(judgement, REASON_REQUEST, xstrdup("it is malformed, or has no Host"));
	else if (has_method(judgement, "CONNECT"))
		deny(judgement, REASON_REQUEST, xstrdup("CONNECT would open a tunnel"));
	else if (echoed)
		deny(judgement, REASON_REQUEST, xstrdup("its answer would show a secret"));
	else
		apply_rules(judgement, permit, judgement->method, now);
	if (!judgement->judged || !origin->tls)
		drop_swaps(judgement);
	if (judgement->allowed && judgement->override)
		apply_rules(judgement, permit, judgement->override, now);
	if (judgement->allowed && head.foreign)
		deny(judgement, REASON_CREDENTIAL,
		     xasprintf("its %s header is not this sandbox's placeholder", head.foreign));
}

void judgement_clear(struct judgement *judgement)
{
	drop_swaps(judgement);
	free(judgement->swaps);
	free(judgement->detail);
	free(judgement->method);
	free(judgement->url);
	free(judgement->override);
}

char *judgement_item(const struct judgement *judgement)
{
	return judgement->allowed || judgement->detail || judgement->rule
	               ? NULL
	               : request_item_for(judgement->judged, judgement->target);
}

static char *advise(const struct judgement *judgement, const struct permit *permit,
                    const struct origin *origin)
{
	if (judgement->reason == REASON_CREDENTIAL)
		return xasprintf("%s. Use the key from the environment, or ask for "
		                 "'exclusive: false' on the secret.",
		                 judgement->detail);
	if (judgement->detail)
		return xasprintf("%s. No rule can allow it.", judgement->detail);
	if (judgement->rule)
		return xasprintf("a rule denies it. Ask for this to be removed: deny %s",
		                 judgement->rule->text);

	AUTO_FREE char *item = judgement_item(judgement);
	AUTO_FREE char *port = xasprintf(":%u", origin->port);
	struct entry_parts parts = { origin->name, true,
		                     origin->port == 443 || origin->port == 80 ? "" : port,
		                     permit->private ? CHOICE_YES : CHOICE_UNSET, CHECK_BY_PORT };
	AUTO_FREE char *entry = item ? hint_http_entry(&parts, &(const char *){ item }, 1) : NULL;

	return xasprintf("no rule allows it.%s%s", entry ? " Ask for this rule: allow " : "",
	                 entry ?: "");
}

char *judgement_explain(const struct judgement *judgement, const struct permit *permit,
                        const struct origin *origin)
{
	AUTO_FREE char *request =
		xasprintf("%s %s://%s%.*s", judgement->judged ?: judgement->method,
	                  origin->tls ? "https" : "http", origin->name,
	                  (int)strcspn(judgement->target, "?"), judgement->target);
	AUTO_FREE char *clipped = text_clipped(request, MAX_SHOWN);
	AUTO_FREE char *shown = text_printable(clipped);
	AUTO_FREE char *advice = advise(judgement, permit, origin);

	return xasprintf("Postern denied %s (%s): %s", shown, reason_word(judgement->reason),
	                 advice);
}
