#include "gateway/permit.h"

#include "util/net.h"
#include "util/text.h"

#define MAX_QUOTED 300

json_t *permit_to_json(const struct permit *permit)
{
	json_t *rules = json_array(), *secrets = json_array();

	for (size_t i = 0; i < permit->rule_count; i++) {
		const struct request_rule *rule = &permit->rules[i];
		/* A denial quotes only a deny rule. Its items share one copy of the text. */
		bool quoted = rule->deny && (!i || rule->text != rule[-1].text);
		AUTO_FREE char *text = text_clipped(quoted ? rule->text : "", MAX_QUOTED);

		json_array_append_new(rules,
		                      json_pack("[s, s, I, b, b]", rule->item, text,
		                                (json_int_t)rule->until, rule->deny, rule->quiet));
	}
	for (size_t i = 0; i < permit->secret_count; i++) {
		const struct permit_secret *secret = &permit->secrets[i];

		json_array_append_new(secrets, json_pack("{s:s, s:s, s:s*, s:b}", "placeholder",
		                                         secret->placeholder, "value",
		                                         secret->value, "header", secret->header,
		                                         "exclusive", secret->exclusive));
	}
	/* A deny rule or a secret that was left out would allow too much. */
	bool whole = json_array_size(rules) == permit->rule_count &&
	             json_array_size(secrets) == permit->secret_count;

	return json_pack("{s:s, s:I, s:b, s:i, s:I, s:I, s:s, s:s*, s:s*, s:b, s:o, s:o}", "kind",
	                 "permit", "until", (json_int_t)permit->until, "redirects",
	                 permit->redirects, "way", whole ? permit->way : WAY_REFUSE, "word",
	                 (json_int_t)permit->word, "refresh_at", (json_int_t)permit->refresh_at,
	                 "server", address_format(&permit->server).text, "authority",
	                 permit->authority, "login", permit->login, "private", permit->private,
	                 "rules", rules, "secrets", secrets);
}

static bool add_rule(struct permit *permit, json_t *json)
{
	struct request_rule *rule = APPEND(permit->rules, permit->rule_count);
	json_int_t until;
	int deny, quiet;

	if (json_unpack(json, "[s, s, I, b, b]", &rule->item, &rule->text, &until, &deny, &quiet))
		return false;
	if (!*rule->text && rule > permit->rules)
		rule->text = rule[-1].text;
	rule->until = until;
	rule->deny = deny;
	rule->quiet = quiet;
	return true;
}

static bool add_secret(struct permit *permit, json_t *json)
{
	struct permit_secret *secret = APPEND(permit->secrets, permit->secret_count);

	secret->exclusive = json_is_true(json_object_get(json, "exclusive"));
	return !json_unpack(json, "{s:s, s:s, s?s}", "placeholder", &secret->placeholder, "value",
	                    &secret->value, "header", &secret->header);
}

void permit_from_json(json_t *json, struct permit *permit)
{
	json_t *rules = NULL, *secrets = NULL, *item;
	json_int_t word = 0, refresh_at = 0;
	const char *server;
	int way = WAY_REFUSE, private = false;
	size_t i;

	*permit = (struct permit){ .json = json_incref(json) };

	bool valid = !json_unpack(json, "{s:i, s:I, s:I, s:s, s?s, s?s, s:b, s:o, s:o}", "way",
	                          &way, "word", &word, "refresh_at", &refresh_at, "server", &server,
	                          "authority", &permit->authority, "login", &permit->login,
	                          "private", &private, "rules", &rules, "secrets", &secrets) &&
	             address_parse(server, &permit->server);

	json_array_foreach(rules, i, item)
		valid = valid && add_rule(permit, item);
	json_array_foreach(secrets, i, item)
		valid = valid && add_secret(permit, item);
	permit->way = valid ? way : WAY_REFUSE;
	permit->word = word;
	permit->refresh_at = refresh_at;
	permit->private = private;
	permit->until = json_integer_value(json_object_get(json, "until"));
	permit->redirects = json_is_true(json_object_get(json, "redirects"));
}

void permit_clear(struct permit *permit)
{
	free(permit->rules);
	free(permit->secrets);
	json_decref(permit->json);
	*permit = (struct permit){ 0 };
}
