/* The grammar of one entry. */
#include "support/policies.h"

#include "support/model.h"

#define LABEL_63 "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"

/* As typed, then its canonical spelling if that differs. */
static const char *const accepted[][2] = {
	{ "example.com" },
	{ " Example.COM. ", "example.com" },
	{ "Bücher.example", "xn--bcher-kva.example" },
	{ "*.BÜCHER.example.:22", "*.xn--bcher-kva.example:22" },
	{ "faß.example", "xn--fa-hia.example" },
	{ "*" },
	{ "*:22" },
	{ "**.example.com" },
	{ ".example.com" },
	{ "s3.*.example.com" },
	{ "crl*.example.com:80" },
	{ "01.example.org" },
	{ "0.pool.example.org:123/udp" },
	{ "r3--sn.a_b.example" },
	{ LABEL_63 ".test" },
	{ "_https._tcp.example.com:443", "example.com:443" },
	{ "_dmarc.example.com" },
	{ "a.test:443,80,81,80/TCP", "a.test:80-81,443" },
	{ "a.test:8000-8100,8050-8200,8060", "a.test:8000-8200" },
	{ "a.test:*/udp" },
	{ "a.test/icmp" },
	{ "HTTPS://*.example.com/", "*.example.com:443" },
	{ "http://a.test", "a.test:80" },
	{ "https://a.test:8443", "{to: \"a.test:8443\", check: tls}" },
	{ "http://a.test:443", "{to: \"a.test:443\", check: http}" },
	{ "https://[2001:db8::1]/", "[2001:db8::1]:443" },
	{ "203.0.113.7/32", "203.0.113.7" },
	{ "203.0.113.0/24/icmp" },
	{ "10.1.0.0/16:5432" },
	{ "0.0.0.0/0" },
	{ "::/0" },
	{ "2001:DB8:0::/32", "2001:db8::/32" },
	{ "[2001:db8::1]", "2001:db8::1" },
	{ "2001:db8::/32:53/udp", "[2001:db8::/32]:53/udp" },
	{ "[2001:db8::]/32:443", "[2001:db8::/32]:443" },
	{ "[::ffff:203.0.113.7]:22", "203.0.113.7:22" },
	{ "64:ff9b::cb00:7100/120", "203.0.113.0/24" },
	{ "64:ff9b::/32" },
	{ "LocalHost.:5432", "localhost:5432" },
	{ "{to: db.test:5432, private: yes}", "{to: \"db.test:5432\", private: true}" },
	{ "{to: db, private: true}", "db" },
	{ "{to: \"db\", private: false}" },
	{ "{to: 10.0.0.0/8, private: true, check: none}", "10.0.0.0/8" },
	{ "{to: 203.0.113.7, private: true}", "203.0.113.7" },
	{ "{to: \"a.test:443\", check: none}" },
	{ "{to: a.test:22, check: none}", "a.test:22" },
};

/* As typed, then part of the error. */
static const char *const refused[][2] = {
	{ "", "missing" },
	{ ":443", "missing" },
	{ ".", "empty label" },
	{ "a..test", "empty label" },
	{ "a.test..", "empty label" },
	{ "api.example.com.*", "strangers" },
	{ "example*", "strangers" },
	{ "**", "strangers" },
	{ "a.**.test", "'**' stands alone" },
	{ "**a.test", "'**' stands alone" },
	{ ".**.test", "'**' stands alone" },
	{ "a" LABEL_63 ".test", "longer than 63" },
	{ LABEL_63 "." LABEL_63 "." LABEL_63 "." LABEL_63, "longer than 253" },
	{ "a.test,b.test", "by itself" },
	{ "0.0.0.0 ads.test", "no spaces" },
	{ "-a.test", "start with '-'" },
	{ "_https._tcp.-a.test", "start with '-'" },
	{ "a?.test", "'?'" },
	{ "＊.example.com", "international" },
	{ "。example.com", "international" },
	{ "\u200b.example.com", "international" },
	{ "“a.test”", "international" },
	{ "１０.０.０.５", "reads as the address 10.0.0.5" },
	{ "https://a.test/v1", "write https://a.test" },
	{ "a.test/v1", "path" },
	{ "ssh://a.test", "NAME:PORT" },
	{ "https://me:secret@a.test", "no user" },
	{ "10.0.0.5/24", "10.0.0.5 for the one address, or 10.0.0.0/24" },
	{ "2001:db8::1/32", "2001:db8::/32" },
	{ "010.0.0.5", "octal" },
	{ "10.0.5", "3 parts is ambiguous" },
	{ "2130706433", "ambiguous" },
	{ "0x7f000001", "ambiguous" },
	{ "10.0.0.256", "0 to 255" },
	{ "10.0.*.*", "as a prefix" },
	{ "10.0.0.1-10.0.0.9", "as a prefix" },
	{ "10.0.0.0/33", "0 to 32" },
	{ "10.0.0.0/", "0 to 32" },
	{ "10.0.0.0/255.0.0.0", "0 to 32" },
	{ "fe80::1%eth0", "zone" },
	{ "[a.test]:22", "brackets" },
	{ "[::1", "brackets" },
	{ "a.test:22:23", "NAME:PORT" },
	{ "2002:cb00:7107::1", "203.0.113.7" },
	{ "64:ff9b::/96", "all of IPv4" },
	{ "::ffff:0:0/96", "all of IPv4" },
	{ "a.test:", "1 to 65535" },
	{ "a.test:0", "1 to 65535" },
	{ "a.test:65536", "1 to 65535" },
	{ "a.test:ssh", "1 to 65535" },
	{ "a.test:80,", "1 to 65535" },
	{ "a.test:90-80", "80-90" },
	{ "a.test/udp", ":*/udp" },
	{ "a.test:7/icmp", "no ports" },
	{ "{to: a.test, privat: true}", "did you mean 'private'?" },
	{ "{to: a.test, private: maybe}", "'maybe'" },
	{ "{to: a.test, quiet: true}", "under 'deny'" },
	{ "{to: a.test, check: ssl}", "tls, http or none" },
	{ "{to: a.test:443/udp, check: tls}", "TCP only" },
	{ "{to: https://a.test, check: none}", "contradicts" },
	{ "{to: 203.0.113.7, check: tls}", "no name to check" },
	{ "{to: 0.0.0.0/0, private: true}", "private part" },
	{ "{private: true}", "needs one 'to'" },
	{ "{to: *.a.test}", "\"*.a.test\"" },
	{ "{to: a.test", "not valid YAML" },
};

static void assert_spelling(const char *typed, bool deny, const char *canonical)
{
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error error;

	assert_string_equal(rule_parse(typed, deny, &rule, &error) ? error.text : rule.text,
	                    canonical);
}

static void assert_refused(const char *typed, bool deny, const char *cause)
{
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error error;

	assert_contains(rule_parse(typed, deny, &rule, &error) ? error.text : typed, cause);
	assert_null(rule.text);
	assert_null(strstr(error.text, "secret"));
}

static void entries_have_one_spelling(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(accepted); i++) {
		const char *canonical = accepted[i][1] ?: accepted[i][0];

		assert_spelling(accepted[i][0], false, canonical);
		assert_spelling(canonical, false, canonical);
	}
	assert_spelling("https://a.test:8443", true, "a.test:8443");
	assert_spelling("{to: db, quiet: true}", true, "{to: \"db\", quiet: true}");
}

static void bad_entries_name_their_cause(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_refused(refused[i][0], false, refused[i][1]);
	assert_refused("{to: a.test, private: true}", true, "under 'allow'");
	assert_refused("{to: a.test, check: tls}", true, "under 'allow'");
}

/* A stored policy is read back from these spellings, so none may change its meaning. */
static void spliced_entries_are_refused_or_stable(void **state)
{
	size_t stable = 0;
	__u64 seed = 3;

	(void)state;
	for (int i = 0; i < 30000; i++) {
		const char *head = accepted[model_random(&seed, ARRAY_SIZE(accepted))][0];
		const char *tail = i % 2 ? accepted[model_random(&seed, ARRAY_SIZE(accepted))][0]
		                         : refused[model_random(&seed, ARRAY_SIZE(refused))][0];
		int kept = model_random(&seed, strlen(head) + 1);
		AUTO_FREE char *text = xasprintf("%.*s%s", kept, head,
		                                 tail + model_random(&seed, strlen(tail) + 1));
		AUTO(rule_clear) struct rule rule = { 0 };
		struct error error;

		if (rule_parse(text, false, &rule, &error))
			continue;
		assert_spelling(rule.text, false, rule.text);
		stable++;
	}
	assert_true(stable > 3000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(entries_have_one_spelling),
		cmocka_unit_test(bad_entries_name_their_cause),
		cmocka_unit_test(spliced_entries_are_refused_or_stable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
