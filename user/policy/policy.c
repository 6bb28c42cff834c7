#include "policy/policy.h"

#include <errno.h>
#include <string.h>

#include "policy/ports.h"
#include "policy/proxy.h"
#include "policy/secret.h"
#include "policy/trusted.h"
#include "util/net.h"
#include "util/text.h"

void policy_free(struct policy *policy)
{
	if (!policy)
		return;
	for (size_t i = 0; i < policy->rule_count; i++)
		rule_clear(&policy->rules[i]);
	for (size_t i = 0; i < policy->file_count; i++)
		free(policy->files[i]);
	for (size_t i = 0; i < policy->trusted_count; i++)
		free(policy->trusted[i].text);
	for (size_t i = 0; i < policy->secret_count; i++)
		secret_clear(&policy->secrets[i]);
	proxy_release(&policy->proxy);
	free(policy->secrets);
	free(policy->trusted);
	free(policy->rules);
	free(policy->files);
	free(policy->upstreams);
	free(policy);
}

void policy_release(struct policy **policy)
{
	policy_free(TAKE(*policy));
}

const char *policy_mode(const struct policy *policy)
{
	return policy->audit ? "audit" : policy->ask ? "ask" : "enforce";
}

bool upstream_parse(const char *text, struct upstream *upstream)
{
	*upstream = (struct upstream){ .port = DNS_PORT };
	if (address_parse(text, &upstream->address))
		return true;

	bool brackets = *text == '[';
	const char *rest = strchr(text, brackets ? ']' : ':');

	if (!rest)
		return false;

	AUTO_FREE char *address = xstrndup(text + brackets, rest - text - brackets);

	rest += brackets;
	if (*rest && (*rest++ != ':' || !port_read(&rest, &upstream->port)))
		return false;
	return !*rest && address_parse(address, &upstream->address);
}

static json_t *upstream_to_json(const struct upstream *upstream)
{
	return json_sprintf(address_is_ipv4(&upstream->address) ? "%s:%u" : "[%s]:%u",
	                    address_format(&upstream->address).text, upstream->port);
}

static json_t *limit_to_json(__u64 limit)
{
	return limit == FOREVER ? NULL : json_integer(limit);
}

static json_t *rule_to_json(const struct rule *rule)
{
	return json_pack("{s:s, s:o*, s:o*, s:o*, s:s*}", rule->deny ? "deny" : "allow", rule->text,
	                 "origin", text_json(rule->origin), "until", limit_to_json(rule->until),
	                 "expires", rule->expires ? json_true() : NULL, "reason", rule->reason);
}

/* Converts everything but the rules, whose empty list comes last. */
static json_t *settings_to_json(const struct policy *policy)
{
	json_t *upstreams = json_array(), *files = json_array();
	/* Unused keys are left out, so that release 0.1.0 can still read the policy. */
	json_t *trusted = policy->trusted_count ? json_array() : NULL;
	json_t *secrets = policy->secret_count ? json_array() : NULL;
	json_t *proxy = policy->proxy ? proxy_to_json(policy->proxy) : NULL;

	for (size_t i = 0; i < policy->upstream_count; i++)
		json_array_append_new(upstreams, upstream_to_json(&policy->upstreams[i]));
	for (size_t i = 0; i < policy->file_count; i++)
		json_array_append_new(files, text_json(policy->files[i]));
	for (size_t i = 0; i < policy->trusted_count; i++)
		json_array_append_new(trusted, json_string(policy->trusted[i].text));
	for (size_t i = 0; i < policy->secret_count; i++)
		json_array_append_new(secrets, secret_to_json(&policy->secrets[i]));
	return json_pack("{s:b, s:o*, s:b, s:o*, s:o, s:o*, s:o*, s:o*, s:o, s:[]}", "audit",
	                 policy->audit, "ask", policy->ask ? json_true() : NULL, "no_inbound",
	                 policy->no_inbound, "max_sent", limit_to_json(policy->max_sent),
	                 "upstreams", upstreams, "trusted_ranges", trusted, "secrets", secrets,
	                 "proxy", proxy, "files", files, "rules");
}

json_t *policy_to_json(const struct policy *policy)
{
	json_t *json = settings_to_json(policy);

	for (size_t i = 0; i < policy->rule_count; i++)
		json_array_append_new(json_object_get(json, "rules"),
		                      rule_to_json(&policy->rules[i]));
	return json;
}

char *policy_to_text(const struct policy *policy)
{
	AUTO_JSON json_t *settings = settings_to_json(policy);
	AUTO_FREE char *head = json_dumps(settings, JSON_COMPACT);
	char *text = NULL;
	size_t size;
	FILE *out = head ? open_memstream(&text, &size) : NULL;

	if (!out)
		return NULL;

	bool failed = !fwrite(head, strlen(head) - strlen("]}"), 1, out);

	for (size_t i = 0; i < policy->rule_count; i++) {
		AUTO_JSON json_t *rule = rule_to_json(&policy->rules[i]);

		failed |= (i && fputc(',', out) < 0) || json_dumpf(rule, out, JSON_COMPACT);
	}
	failed |= fputs("]}", out) < 0;
	if (fclose(out) || failed)
		free(TAKE(text));
	return text;
}

static int add_rule(struct policy *policy, json_t *json, struct error *error)
{
	const char *allow = NULL, *deny = NULL, *origin = "", *reason = NULL;
	json_int_t until = (json_int_t)FOREVER;
	int expires = false;
	struct rule rule;

	if (json_unpack(json, "{s?s, s?s, s?s, s?I, s?b, s?s !}", "allow", &allow, "deny", &deny,
	                "origin", &origin, "until", &until, "expires", &expires, "reason",
	                &reason) ||
	    !allow == !deny)
		return fail(error, EINVAL, "a rule is malformed");
	if (rule_parse(allow ?: deny, deny != NULL, &rule, error))
		return -EINVAL;
	rule.origin = xstrdup(origin);
	rule.reason = reason ? xstrdup(reason) : NULL;
	rule.until = until;
	rule.expires = expires;
	*APPEND(policy->rules, policy->rule_count) = rule;
	return 0;
}

static int fill_policy(struct policy *policy, json_t *json, struct error *error)
{
	json_t *upstreams, *trusted = NULL, *secrets = NULL, *proxy = NULL, *files, *rules, *item;
	json_int_t max_sent = (json_int_t)FOREVER;
	json_error_t problem;
	int audit, no_inbound, ask = false;
	size_t index;

	if (json_unpack_ex(json, &problem, JSON_STRICT,
	                   "{s:b, s?b, s:b, s?I, s:o, s?o, s?o, s?o, s:o, s:o}", "audit", &audit,
	                   "ask", &ask, "no_inbound", &no_inbound, "max_sent", &max_sent,
	                   "upstreams", &upstreams, "trusted_ranges", &trusted, "secrets", &secrets,
	                   "proxy", &proxy, "files", &files, "rules", &rules))
		return fail(error, EINVAL, "%s", problem.text);
	if (!json_is_array(upstreams) || !json_is_array(files) || !json_is_array(rules) ||
	    (trusted && !json_is_array(trusted)) || (secrets && !json_is_array(secrets)))
		return fail(error, EINVAL,
		            "upstreams, trusted_ranges, secrets, files and rules must be arrays");
	*policy = (struct policy){
		.audit = audit, .ask = ask, .no_inbound = no_inbound, .max_sent = max_sent
	};
	json_array_foreach(upstreams, index, item)
		if (!upstream_parse(json_string_value(item) ?: "",
		                    APPEND(policy->upstreams, policy->upstream_count)))
			return fail(error, EINVAL, "an upstream is malformed");
	json_array_foreach(trusted, index, item)
		if (trusted_add(policy, json_string_value(item) ?: "", error))
			return -EINVAL;
	json_array_foreach(secrets, index, item)
		if (secret_from_json(item, APPEND(policy->secrets, policy->secret_count), error))
			return -EINVAL;
	if (proxy && proxy_from_json(proxy, &policy->proxy, error))
		return -EINVAL;
	json_array_foreach(files, index, item) {
		if (!json_is_string(item))
			return fail(error, EINVAL, "a file's path is malformed");
		*APPEND(policy->files, policy->file_count) = xstrdup(json_string_value(item));
	}
	json_array_foreach(rules, index, item)
		if (add_rule(policy, item, error))
			return -EINVAL;
	return 0;
}

int policy_from_json(const json_t *json, struct policy **policy, struct error *error)
{
	AUTO(policy_release) struct policy *fresh = xalloc(sizeof(*fresh));

	/* Unpacking changes nothing, though jansson does not declare so. */
	if (fill_policy(fresh, (json_t *)json, error))
		return fail(error, EINVAL, "the stored policy is damaged: %s", error->text);
	*policy = TAKE(fresh);
	return 0;
}
