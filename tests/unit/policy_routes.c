/* What `http`, `secrets` and `proxy` do to a policy: routes, hints, grants and the stored form. */
#include "support/policies.h"

#include "policy/diff.h"
#include "policy/grant.h"
#include "policy/hint.h"
#include "policy/routes.h"
#include "shared/decide.h"
#include "util/net.h"
#include "util/text.h"

#define TCP(port) SERVICE(PROTO_TCP, port)
#define UDP(port) SERVICE(PROTO_UDP, port)
#define TLS (1 << CHECK_TLS)
#define HTTP (1 << CHECK_HTTP)

#define READ "allow: [{to: a.test, http: read}]\n"
#define NO_PUSH "deny: [{to: a.test, http: git-push}]\n"
#define SECRET "secrets: {KEY: {to: a.test}}\n"
#define PROXY "proxy: http://proxy.test:3128\n"

/* One address, with the union of some names' classes and no address rule. */
struct tables {
	struct table pages;
	struct learned *learned;
};

static const struct prefix *tables_prefix(const struct tables *tables, const struct prefix_key *key)
{
	(void)tables, (void)key;
	return NULL;
}

static const struct class_page *tables_page(const struct tables *tables, __u64 id)
{
	return table_get(&tables->pages, &id, sizeof(id));
}

static struct learned *tables_learned(const struct tables *tables, const struct learned_key *key)
{
	(void)key;
	return tables->learned;
}

static bool tables_own_address(const struct tables *tables, const struct address *address)
{
	(void)tables, (void)address;
	return false;
}

static struct verdict decide_class(const struct class *class, __u32 service, bool steered)
{
	struct learned learned = { .class = class->id,
		                   .expires = FOREVER,
		                   .allows = class->allows,
		                   .routed = class->routed };
	struct tables tables = { .learned = &learned };
	struct question question = { .service = service, .steered = steered };
	struct verdict verdict;

	address_parse("192.0.2.1", &question.address);
	class_keep_pages(class, &tables.pages);
	decide(&tables, &question, &verdict);
	table_clear(&tables.pages, free);
	return verdict;
}

static void routes_of_one_name(void **state)
{
	static const struct {
		const char *policy, *name, *address;
		__u32 service;
		bool allowed;
		__u8 routes, checks;
	} rows[] = {
		{ READ, "a.test", NULL, TCP(443), true, ROUTE_DECRYPT, TLS },
		{ READ, "a.test", NULL, TCP(80), true, ROUTE_DECRYPT, HTTP },
		{ READ, "a.test", "10.0.0.1", TCP(443), false, ROUTE_DECRYPT, 0 },
		{ READ "deny: [a.test:80]", "a.test", NULL, TCP(80), false, 0, 0 },
		{ NO_PUSH, "a.test", NULL, TCP(443), false, ROUTE_DECRYPT, 0 },
		{ NO_PUSH "allow: [.test]", "a.test", NULL, TCP(443), true, ROUTE_DECRYPT, TLS },
		{ NO_PUSH "allow: [.test]", "b.test", NULL, TCP(443), true, 0, TLS },
		{ NO_PUSH "allow: ['a.test:*']", "a.test", NULL, TCP(22), true, 0, 0 },
		{ NO_PUSH "allow: ['a.test:*/udp']", "a.test", NULL, UDP(443), false, 0, 0 },
		{ NO_PUSH "allow: [192.0.2.1]", "a.test", "192.0.2.1", TCP(443), true,
		  ROUTE_DECRYPT, 0 },
		{ SECRET "allow: ['https://a.test:8443']", "a.test", NULL, TCP(8443), true,
		  ROUTE_DECRYPT, TLS },
		{ SECRET "allow: [{to: .test, check: none, private: true}]", "a.test", "10.0.0.1",
		  TCP(443), true, ROUTE_DECRYPT, TLS | HTTP },
		{ "allow: [{to: 'a.test:81', http: read}]", "a.test", NULL, TCP(81), true,
		  ROUTE_DECRYPT, TLS | HTTP },
		{ "secrets: {K: {to: '*.a.test:81'}}\nallow: [.test]", "x.a.test", NULL, TCP(443),
		  true, 0, TLS },

		{ PROXY READ, "a.test", NULL, TCP(443), true, ROUTE_GATEWAY, TLS },
		{ PROXY "allow: [a.test:22]", "a.test", "198.18.0.9", TCP(22), true, ROUTE_PROXY,
		  0 },
		{ PROXY "allow: [a.test:22]", "a.test", "10.0.0.1", TCP(22), false, 0, 0 },
		{ PROXY "allow: [a.test:22]", "a.test", NULL, TCP(23), false, 0, 0 },
		{ PROXY "allow: [a.test:1/udp]", "a.test", NULL, UDP(1), true, 0, 0 },
		{ PROXY "allow: [db:1]", "db", NULL, TCP(1), true, 0, 0 },
		{ PROXY "allow: [192.0.2.1]", NULL, "192.0.2.1", TCP(1), true, 0, 0 },
		{ PROXY "allow: [a.test]\ndns: {trusted_ranges: 10.0.0.0/8}", "a.test", "10.0.0.1",
		  TCP(443), true, ROUTE_PROXY, TLS },
		{ PROXY "mode: audit", "a.test", NULL, TCP(1), false, ROUTE_PROXY, 0 },
		{ PROXY "mode: audit\ndeny: [a.test]", "a.test", NULL, TCP(1), false, 0, 0 },
		{ PROXY "allow: [192.0.2.1]", "proxy.test", "192.0.2.1", TCP(3128), false,
		  ROUTE_CLOSED, 0 },
		{ "proxy: http://10.0.0.1:1\nallow: [10.0.0.0/8]", NULL, "10.0.0.1", TCP(1), false,
		  0, 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO(policy_release) struct policy *policy = policy_of_text(rows[i].policy);
		AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
		struct destination to = { rows[i].name, .service = rows[i].service };
		struct address address;

		if (rows[i].address && address_parse(rows[i].address, &address))
			to.address = &address;

		struct explanation said = ruleset_explain(ruleset, &to, 0);

		if (!said.verdict.until == rows[i].allowed ||
		    said.verdict.routes != rows[i].routes ||
		    said.verdict.checks != rows[i].checks || (rows[i].allowed && !said.rule))
			fail_because("row %zu: routes %u, checks %u", i, said.verdict.routes,
			             said.verdict.checks);
	}
}

static struct class *union_of(const struct ruleset *ruleset, const char *labels)
{
	struct class *sum = NULL;

	for (; *labels; labels++) {
		AUTO_FREE char *name = xasprintf("%c.test", *labels);
		struct name_classes classes = ruleset_classify(ruleset, name);
		AUTO_FREE struct class *before = sum, *all = classes.all;

		free(classes.private);
		sum = class_union(before, all);
	}
	return sum;
}

static void names_that_share_an_address(void **state)
{
	AUTO(policy_release)
	struct policy *policy = policy_of_text(
		"allow: [{to: a.test, http: read}, b.test, {to: c.test, check: none}]\n"
		"deny: [d.test, {to: e.test, http: POST}]");
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	static const struct {
		const char *labels, *reordered;
		__u8 routes;
		bool direct;
	} rows[] = {
		{ "a", "aa", ROUTE_DECRYPT, false },
		{ "ade", "eda", ROUTE_DECRYPT, false },
		{ "bd", "db", 0, true },
		{ "abde", "edba", ROUTE_DECRYPT | ROUTE_SHARED, true },
		{ "eb", "bee", ROUTE_DECRYPT | ROUTE_SHARED, true },
		{ "abc", "cba", ROUTE_DECRYPT | ROUTE_SHARED, false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE struct class *class = union_of(ruleset, rows[i].labels);
		AUTO_FREE struct class *other = union_of(ruleset, rows[i].reordered);
		struct verdict direct = decide_class(class, TCP(443), false);

		assert_int_equal(class->id, other->id);
		assert_int_equal(direct.routes, rows[i].routes);
		assert_true(rows[i].direct ? direct.until != 0 : direct.reason == REASON_GATEWAY);
		assert_true(decide_class(class, TCP(443), true).until);
	}
}

static bool allows(const struct policy *policy, struct destination to, const char *method)
{
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	size_t count;
	AUTO_FREE struct request_rule *rules = ruleset_request_rules(ruleset, &to, &count);

	return request_decide(rules, count, method, "/", 0).allowed;
}

static void which_rules_judge_a_request(void **state)
{
	AUTO(policy_release)
	struct policy *policy = policy_of_text(
		"allow: [{to: wiki, http: read}, wiki.corp.test, 'wiki:81', 10.0.0.2]\n"
		"deny: [{to: wiki.corp.test, http: DELETE}]");
	AUTO(search_clear) struct search_list search = { 0 };
	struct address address;
	struct destination to = { "wiki.corp.test", &address, false, TCP(443), &search };

	(void)state;
	search_add(&search, "corp.test");
	address_parse("10.0.0.1", &address);
	assert_true(allows(policy, to, "GET"));
	assert_false(allows(policy, to, "POST")); /* the plain rule opens no private address */
	address_parse("10.0.0.2", &address);
	assert_true(allows(policy, to, "POST"));
	to = (struct destination){ "wiki", NULL, false, TCP(81), &search };
	assert_true(allows(policy, to, "POST"));
	assert_false(allows(policy, to, "DELETE"));
}

static void hints_keep_http_rules_in_force(void **state)
{
	static const struct {
		const char *policy, *address;
		__u32 service;
		enum reason reason;
		const char *item, *hint;
	} rows[] = {
		{ READ, NULL, TCP(443), REASON_REQUEST, "POST /a",
		  "allow {to: \"a.test\", http: [\"POST /a\"]}" },
		{ "allow: [{to: 'https://a.test:81', private: true, http: read}]", "10.0.0.1",
		  TCP(81), REASON_REQUEST, "git-fetch /r",
		  "allow {to: \"a.test:81\", private: true, check: tls, http: [\"git-fetch "
		  "/r\"]}" },
		{ READ, NULL, TCP(443), REASON_REQUEST, "GET /a", NULL },
		{ READ, NULL, TCP(443), REASON_REQUEST, NULL, NULL },
		{ READ NO_PUSH, NULL, TCP(443), REASON_REQUEST, "git-push /r", NULL },
		{ READ, NULL, TCP(443), REASON_GATEWAY, NULL, NULL },
		{ READ, NULL, TCP(443), REASON_CREDENTIAL, "POST /a", NULL },
		{ READ, NULL, TCP(443), REASON_CERTIFICATE, "POST /a", NULL },

		{ READ, "10.0.0.1", 0, REASON_PRIVATE, NULL,
		  "allow {to: \"a.test\", private: true, http: [\"read\"]}" },
		{ READ, "10.0.0.1", TCP(443), REASON_PRIVATE, NULL,
		  "allow {to: \"a.test:443\", private: true, http: [\"read\"]}" },
		{ "allow: [{to: 'a.test:443', http: read}]", NULL, TCP(80), REASON_PORT, NULL,
		  "allow {to: \"a.test:80\", http: [\"read\"]}" },
		{ NO_PUSH, NULL, 0, REASON_NAME, NULL, "allow a.test" },
		{ NO_PUSH, NULL, TCP(22), REASON_PORT, NULL, NULL },
		{ SECRET, NULL, TCP(22), REASON_PORT, NULL, "allow a.test:22" },
		{ READ, NULL, TCP(443), REASON_NAME_MISMATCH, NULL, NULL },
		{ READ, "192.0.2.1", TCP(443), REASON_EXPIRED, NULL, NULL },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO(policy_release) struct policy *policy = policy_of_text(rows[i].policy);
		AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
		struct denied_use use = { .to = { "a.test", .service = rows[i].service },
			                  .reason = rows[i].reason,
			                  .item = rows[i].item,
			                  .lookup = !rows[i].service,
			                  .inspected = rows[i].reason == REASON_NAME_MISMATCH,
			                  .stale = rows[i].reason == REASON_EXPIRED };
		struct address address;

		if (rows[i].address && address_parse(rows[i].address, &address))
			use.to.address = &address;

		AUTO_FREE char *hint = hint_for(ruleset, &use, 0);

		assert_string_equal(hint ?: "none", rows[i].hint ?: "none");
	}
}

static int change(struct policy *policy, const char *entry, bool add)
{
	AUTO(rule_clear) struct rule grant = { 0 };
	struct error error;

	assert_int_equal(grant_parse(entry, true, SECOND, &grant, &error), 0);
	assert_true(grant.private);
	return add ? grant_add(policy, &grant, NULL, 0, &error)
	           : grant_remove(policy, &grant, &error);
}

static void grants_of_requests(void **state)
{
	AUTO(policy_release)
	struct policy *policy =
		policy_of_text(READ "deny: [{to: .test, http: [git-push, '* /admin/**']}]");
	struct destination to = { "a.test", .service = TCP(443) };

	(void)state;
	assert_int_equal(change(policy, "{to: a.test, http: 'git-push /r'}", true), -EEXIST);
	assert_int_equal(change(policy, "{to: a.test, http: 'PUT /admin/*'}", true), -EEXIST);
	assert_int_equal(change(policy, "a.test:443/udp", true), -EEXIST);
	assert_int_equal(change(policy, "{to: a.test, http: POST}", true), 0);
	assert_int_equal(change(policy, "{to: a.test, http: [PUT, PATCH]}", true), 0);
	assert_int_equal(change(policy, "{to: a.test, http: [PATCH, PUT]}", true), 0);
	assert_int_equal(policy->rule_count, 4);
	assert_true(allows(policy, to, "POST") && allows(policy, to, "PUT"));

	assert_int_equal(change(policy, "{to: a.test, http: PUT}", false), -ESRCH);
	assert_int_equal(change(policy, "{to: a.test, http: POST}", false), 0);
	assert_true(!allows(policy, to, "POST") && allows(policy, to, "PUT"));
	assert_int_equal(change(policy, "a.test", false), 0);
	assert_int_equal(policy->rule_count, 2);
}

static int load(const char *json, struct policy **policy, struct error *error)
{
	AUTO_JSON json_t *source = json_loads(json, 0, NULL);

	assert_non_null(source);
	return policy_load(source, policy, error);
}

static void secrets_and_the_proxy_are_stored_and_compared(void **state)
{
	AUTO(policy_release) struct policy *policy = NULL, *restored = NULL, *direct = NULL;
	struct error error;

	(void)state;
	assert_int_equal(load("{\"secrets\": [\"K=b.test:81\", \"K=*.a.test\"], \"default_proxy\": "
	                      "{\"url\": \"http://[2001:db8::1]:1/\", \"auth_file\": \"/auth\"}}",
	                      &policy, &error),
	                 0);
	assert_int_equal(load("{\"documents\": [{\"text\": \"proxy: none\"}], "
	                      "\"default_proxy\": {\"url\": \"http://proxy.test:1\"}}",
	                      &direct, &error),
	                 0);

	AUTO_FREE char *text = policy_to_text(policy), *plain = policy_to_text(direct);
	AUTO_JSON json_t *stored = json_loads(text, 0, NULL);

	assert_true(!strstr(plain, "proxy") && !strstr(plain, "secrets"));
	assert_int_equal(policy_from_json(stored, &restored, &error), 0);
	assert_true(restored->proxy->is_default && restored->secrets->exclusive);
	assert_true(secret_is_for(restored->secrets, "x.a.test", TCP(8443)));
	assert_true(secret_is_for(restored->secrets, "b.test", TCP(81)));
	assert_false(secret_is_for(restored->secrets, "b.test", TCP(443)));
	assert_false(secret_is_for(restored->secrets, "a.test", TCP(443)));
	assert_false(secret_is_for(restored->secrets, "x.y.a.test", TCP(443)));

	AUTO_JSON json_t *difference = policy_difference(direct, restored);
	AUTO_FREE char *added = json_dumps(json_object_get(difference, "added"), 0);

	assert_string_equal(added, "[\"secret K: {to: [\\\"*.a.test\\\", \\\"b.test:81\\\"]}\", "
	                           "\"proxy: {url: http://[2001:db8::1]:1, auth_file: /auth}\", "
	                           "\"deny [2001:db8::1]:1\"]");
}

static void a_value_in_the_flag_is_not_quoted(void **state)
{
	static const char *const flags[] = { "hunter2", "K=hunter2hunter2hunter2hunter2",
		                             "K=hunter2+/==", "hunter2-=a.test" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		AUTO_FREE char *source = xasprintf("{\"secrets\": [\"%s\"]}", flags[i]);
		AUTO(policy_release) struct policy *policy = NULL;
		struct error error;

		assert_int_equal(load(source, &policy, &error), -EINVAL);
		assert_true(text_starts_with(error.text, "--secret: "));
		assert_null(strstr(error.text, "hunter2"));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(routes_of_one_name),
		cmocka_unit_test(names_that_share_an_address),
		cmocka_unit_test(which_rules_judge_a_request),
		cmocka_unit_test(hints_keep_http_rules_in_force),
		cmocka_unit_test(grants_of_requests),
		cmocka_unit_test(secrets_and_the_proxy_are_stored_and_compared),
		cmocka_unit_test(a_value_in_the_flag_is_not_quoted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
