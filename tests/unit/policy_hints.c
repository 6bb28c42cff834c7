/* Hints: examples, and seeded random clients that follow them until they get through. */
#include "support/policies.h"

#include "policy/grant.h"
#include "policy/hint.h"
#include "shared/address.h"
#include "support/model.h"
#include "util/net.h"
#include "util/text.h"

#define CASES 2000

#define TCP(port) SERVICE(PROTO_TCP, port)

enum stage {
	LOOKUP,     /* may the name resolve? */
	ANSWER,     /* does the address stay in the answer? */
	CONNECTION, /* may the client connect? */
	NAME_CHECK,
	THROUGH,
	STALE, /* in examples: a connection after the binding has expired */
};

static void examples(void **state)
{
	static const struct {
		const char *policy, *name, *address;
		__u32 service;
		enum stage stage;
		enum reason reason;
		const char *hint;
	} rows[] = {
		{ "", "a.test", NULL, 0, LOOKUP, REASON_NAME, "allow a.test" },
		{ "", "a.test", NULL, TCP(27017), LOOKUP, REASON_NAME, "allow a.test:27017" },
		{ "", "_http._tcp.a.test", NULL, 0, LOOKUP, REASON_NAME, "allow a.test" },
		{ "", "a.test", "192.0.2.1", TCP(80), CONNECTION, REASON_PORT, "allow a.test:80" },
		{ "", "a.test", NULL, SERVICE(PROTO_UDP, 123), CONNECTION, REASON_PORT,
		  "allow a.test:123/udp" },
		{ "", "a.test", NULL, SERVICE(PROTO_ICMP, 0), CONNECTION, REASON_PORT,
		  "allow a.test/icmp" },
		{ "", NULL, "2001:db8::1", TCP(22), CONNECTION, REASON_ADDRESS,
		  "allow [2001:db8::1]:22" },
		{ "", NULL, "2002:c000:201::1", TCP(22), CONNECTION, REASON_ADDRESS,
		  "allow 192.0.2.1:22" },
		{ "", "db", "10.0.0.5", TCP(5432), CONNECTION, REASON_PORT, "allow db:5432" },
		{ "", "db", "192.0.2.1", TCP(22), CONNECTION, REASON_PORT,
		  "allow {to: \"db:22\", private: false}" },
		{ "", "m.test", "169.254.169.254", TCP(80), CONNECTION, REASON_PRIVATE,
		  "allow 169.254.169.254:80" },
		{ "'*.a.test:22,80'", "x.a.test", "10.0.0.5", 0, ANSWER, REASON_PRIVATE,
		  "allow {to: \"x.a.test:22,80\", private: true}" },
		{ "a.test", "a.test", "198.18.0.5", 0, ANSWER, REASON_PRIVATE,
		  "dns: {trusted_ranges: [198.18.0.0/15]}" },
		{ "a.test", "a.test", "192.0.2.1", TCP(443), NAME_CHECK, REASON_NAME_MISMATCH,
		  "allow {to: \"a.test:443\", check: none}" },
		{ "a.test", "a.test", "192.0.2.1", TCP(443), STALE, REASON_EXPIRED,
		  "allow 192.0.2.1:443" },
		{ "", "a.test", "192.0.2.1", TCP(443), STALE, REASON_EXPIRED, "allow a.test:443" },

		{ "a.test:22", "a.test", "192.0.2.1", TCP(22), CONNECTION, REASON_PORT, NULL },
		{ "a.test", "a.test", "0.0.0.0", 0, ANSWER, REASON_PRIVATE, NULL },
		{ "a.test", "a.test", "169.254.169.254", 0, ANSWER, REASON_PRIVATE, NULL },
		{ "", "10.0.0.1", NULL, 0, LOOKUP, REASON_NAME, NULL },
		{ "", "localhost", NULL, 0, LOOKUP, REASON_NAME, NULL },
		{ "", "a.test:1-65535", NULL, 0, LOOKUP, REASON_NAME, NULL },
		{ "", "a.test", NULL, TCP(0), CONNECTION, REASON_PORT, NULL },
		{ "", "a.test", NULL, TCP(443), CONNECTION, REASON_DENY_RULE, NULL },
		{ "", NULL, "192.0.2.1", TCP(443), CONNECTION, REASON_INBOUND, NULL },
		{ "", NULL, "192.0.2.1", TCP(443), CONNECTION, REASON_DEADLINE, NULL },
		{ "", NULL, "192.0.2.1", TCP(443), CONNECTION, REASON_BUDGET, NULL },
		{ "", NULL, "192.0.2.1", TCP(443), CONNECTION, REASON_LOCKDOWN, NULL },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *text = xasprintf("allow: [%s]", rows[i].policy);
		AUTO(policy_release) struct policy *policy = policy_of_text(text);
		AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
		struct denied_use use = { .to = { rows[i].name, .service = rows[i].service },
			                  .reason = rows[i].reason,
			                  .lookup = rows[i].stage <= ANSWER,
			                  .inspected = rows[i].stage == NAME_CHECK,
			                  .stale = rows[i].stage == STALE };
		struct address address;

		if (rows[i].address && address_parse(rows[i].address, &address))
			use.to.address = &address;

		AUTO_FREE char *hint = hint_for(ruleset, &use, 0);

		assert_string_equal(hint ?: "none", rows[i].hint ?: "none");
	}
}

struct client {
	struct destination to;
	enum check speaks;
};

/* Where the client is stopped, and the denial as the daemon would describe it. */
struct attempt {
	enum stage stage;
	struct denied_use use;
	char *hint;
};

static enum stage find_stage(const struct ruleset *ruleset, const struct client *client,
                             struct denied_use *use)
{
	const struct destination *to = &client->to;
	struct explanation why;
	struct verdict verdict;

	*use = (struct denied_use){ .to = { to->name, .search = to->search }, .lookup = true };
	if (to->name) {
		verdict =
			ruleset_explain_searched(ruleset, to->name, to->search, MODEL_NOW).verdict;
		use->reason = verdict.reason;
		if (!verdict.until)
			return LOOKUP;
		use->to = *to;
		use->to.service = 0;
		if (!ruleset_keeps_address(ruleset, *to, MODEL_NOW, &why)) {
			use->reason = why.verdict.reason;
			return ANSWER;
		}
	}
	verdict = ruleset_explain(ruleset, to, MODEL_NOW).verdict;
	*use = (struct denied_use){ .to = *to, .reason = verdict.reason };
	if (!verdict.until)
		return CONNECTION;
	*use = (struct denied_use){ *to, REASON_NAME_MISMATCH, .inspected = true,
		                    .check = client->speaks };
	return verdict.checks && !(verdict.checks & 1 << client->speaks) ? NAME_CHECK : THROUGH;
}

static struct attempt try_client(const struct policy *policy, const struct client *client)
{
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	struct attempt attempt = { 0 };

	attempt.stage = find_stage(ruleset, client, &attempt.use);
	attempt.hint = hint_for(ruleset, &attempt.use, MODEL_NOW);
	return attempt;
}

static enum stage stage_under(const struct policy *policy, const struct client *client)
{
	struct attempt attempt = try_client(policy, client);

	free(attempt.hint);
	return attempt.stage;
}

static struct rule *add_entry(struct policy *policy, const char *entry)
{
	struct rule *rule = APPEND(policy->rules, policy->rule_count);
	struct error error;

	assert_int_equal(rule_parse(entry, false, rule, &error), 0);
	return rule;
}

static void check_is_new(const struct policy *policy, const char *entry)
{
	for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++)
		if (!rule->deny && rule->until > MODEL_NOW)
			assert_string_not_equal(rule->text, entry);
}

/* The rule is the policy's last. Without either of its options, the denial would remain. */
static void check_is_narrow(const struct policy *policy, struct rule *rule,
                            const struct client *client, const struct attempt *denial)
{
	struct address address = address_canonical(client->to.address);

	if (client->to.name && (denial->use.lookup || !address_is_metadata(&address)))
		assert_string_equal(rule->host.text, client->to.name);
	else
		assert_int_equal(rule->host.length, ADDRESS_BITS);
	if (denial->use.lookup)
		return;
	assert_int_equal(rule->range_count, 1);
	assert_int_equal(rule->ranges[0].first, rule->ranges[0].last);
	if (rule->check != CHECK_BY_PORT)
		assert_true(denial->stage == NAME_CHECK && rule->check == client->speaks);
	if (rule->private) {
		rule->private = false;
		assert_true(stage_under(policy, client) <= denial->stage);
		rule->private = true;
	}
}

static void follow(struct policy *policy, const struct client *client, const struct attempt *denial)
{
	if (!strcmp(denial->hint, HINT_TRUST_STAND_INS)) {
		AUTO(policy_release) struct policy *trusting = policy_of_text(denial->hint);

		assert_int_equal(policy->trusted_count, 0);
		policy->trusted = TAKE(trusting->trusted);
		policy->trusted_count = 1;
		trusting->trusted_count = 0;
		return;
	}
	assert_true(text_starts_with(denial->hint, "allow "));
	check_is_new(policy, denial->hint + strlen("allow "));
	check_is_narrow(policy, add_entry(policy, denial->hint + strlen("allow ")), client, denial);
}

/* A denial with no hint is one that even the widest entry for the host leaves in place. A look-up
 * tells no port, so there it is the entry for the web ports. */
static void check_is_hopeless(struct policy *policy, const struct client *client, enum stage stage)
{
	static const char *const ports[] = { ":*", ":*/udp", "/icmp" };
	struct address address = address_canonical(client->to.address);
	struct address_text text = address_format(&address);

	/* A resolver answers 0.0.0.0 to block a name, so that has no hint. */
	if (stage == ANSWER && address_is_unspecified(&address))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
		AUTO_FREE char *entry = hint_entry(&(struct entry_parts){
			client->to.name ?: text.text, client->to.name,
			stage == LOOKUP ? "" : ports[i], CHOICE_YES, CHECK_NONE });

		add_entry(policy, entry);
	}
	assert_int_equal(stage_under(policy, client), stage);
}

static void print_case(const struct policy *policy, const struct client *client, const char *hint)
{
	print_error("'%s' does not help %s at %s, service %#x, under:\n", hint,
	            client->to.name ?: "-", address_format(client->to.address).text,
	            client->to.service);
	for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++)
		print_error("  %s %s%s\n", rule->deny ? "deny" : "allow", rule->text,
		            rule->until > MODEL_NOW ? "" : " (ended)");
}

static void following_hints_gets_a_client_through(void **state)
{
	AUTO(search_clear) struct search_list search = { 0 };
	size_t followed[THROUGH] = { 0 };
	__u64 seed = 12;

	(void)state;
	search_add(&search, "a.test");
	for (int i = 0; i < CASES; i++) {
		struct model_policy model = model_random_policy(&seed);
		struct model_case asked = model_random_case(&seed, &model);
		AUTO(policy_release) struct policy *policy = model_to_policy(&model);
		struct client client = { { asked.name_count ? asked.names[0] : NULL, &asked.address,
			                   model_is_own(&asked.address), asked.service,
			                   i % 2 ? &search : NULL },
			                 model_random(&seed, CHECK_COUNT) };
		struct attempt attempt = try_client(policy, &client);

		while (attempt.hint) {
			AUTO_FREE char *hint = attempt.hint;
			enum stage stage = attempt.stage;

			assert_int_not_equal(stage, THROUGH);
			follow(policy, &client, &attempt);
			attempt = try_client(policy, &client);
			if (attempt.stage <= stage)
				print_case(policy, &client, hint);
			assert_true(attempt.stage > stage);
			followed[stage]++;
		}

		bool has_port =
			SERVICE_PORT(asked.service) || SERVICE_PROTO(asked.service) == PROTO_ICMP;

		if (attempt.stage != THROUGH && attempt.use.reason != REASON_DENY_RULE && has_port)
			check_is_hopeless(policy, &client, attempt.stage);
	}
	for (enum stage stage = 0; stage < THROUGH; stage++)
		assert_in_range(followed[stage], 10, CASES);
}

static void a_grant_is_refused_if_deny_covers_each_form_of_its_name(void **state)
{
	static const struct {
		const char *deny, *grant;
		int result;
	} rows[] = {
		{ "wiki", "wiki.a.test", -EEXIST },
		{ "wiki", "wiki.c.test", 0 },
		{ "'wiki:22'", "wiki.a.test", 0 },
		{ "wiki.a.test", "wiki", 0 },
		{ "wiki.a.test, wiki.b.test", "wiki", -EEXIST },
	};
	AUTO(search_clear) struct search_list search = { 0 };

	(void)state;
	search_add(&search, "a.test");
	search_add(&search, "b.test");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *text = xasprintf("deny: [%s]", rows[i].deny);
		AUTO(policy_release) struct policy *policy = policy_of_text(text);
		AUTO(rule_clear) struct rule grant = { 0 };
		struct error error;

		assert_int_equal(grant_parse(rows[i].grant, false, SECOND, &grant, &error), 0);
		assert_int_equal(grant_add(policy, &grant, &search, 0, &error), rows[i].result);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(examples),
		cmocka_unit_test(following_hints_gets_a_client_through),
		cmocka_unit_test(a_grant_is_refused_if_deny_covers_each_form_of_its_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
