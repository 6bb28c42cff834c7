/* Request rules: their grammar, the matcher, and seeded properties of both. */
#include "support/policies.h"

#include "policy/path.h"
#include "policy/request.h"
#include "support/model.h"

#define CASES 20000

static struct request_verdict decide_by(const char *allowed, const char *denied, const char *method,
                                        const char *target)
{
	AUTO_FREE char *allow = NULL, *deny = NULL;
	struct error error;

	assert_int_equal(request_item_parse(allowed, &allow, &error), 0);
	assert_int_equal(request_item_parse(denied ?: "*", &deny, &error), 0);

	struct request_rule rules[] = { { allow, "", FOREVER, false, false },
		                        { deny, "", FOREVER, true, false } };
	struct request_verdict verdict = request_decide(rules, denied ? 2 : 1, method, target, 0);

	verdict.rule = NULL;
	return verdict;
}

static void items_have_one_spelling(void **state)
{
	static const char *const rows[][2] = {
		{ "read", "read" },
		{ " POST , GET,GET  /a/** ", "GET,POST /a/**" },
		{ "*", "* /**" },
		{ "GET,* /a", "* /a" },
		{ "git-push,git-fetch /org/*", "git-fetch,git-push /org/*" },
		{ "GET /%61/M\xc3\xbcller%2f%2a\"", "GET /a/M%C3%BCller%2F%2A%22" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *item = NULL;
		struct error error;

		assert_int_equal(request_item_parse(rows[i][0], &item, &error), 0);
		assert_string_equal(item, rows[i][1]);
	}
}

static void a_wrong_item_says_why(void **state)
{
	static const char *const rows[][2] = {
		{ "", "method is missing" },
		{ "/api", "method is missing" },
		{ "GET,", "method is missing" },
		{ "get", "did you mean 'GET'" },
		{ "READ", "did you mean 'read'" },
		{ "DELTE /a", "did you mean 'DELETE'" },
		{ "git_push", "did you mean 'git-push'" },
		{ "write", "is no method; write one" },
		{ "GET/api", "a space before" },
		{ "CONNECT", "never allowed" },
		{ "GET api", "starts with '/'" },
		{ "GET POST /a", "commas" },
		{ "GET /a /b", "one path" },
		{ "GET /a?b=1", "'?'" },
		{ "GET /a#b", "'#'" },
		{ "GET /a/{id}", "write *" },
		{ "GET /***", "any depth" },
		{ "GET /a/../b", "segment" },
		{ "GET /a//b", "'//'" },
		{ "GET /100%", "escape" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *item = NULL;
		struct error error;

		assert_int_equal(request_item_parse(rows[i][0], &item, &error), -EINVAL);
		assert_contains(error.text, rows[i][1]);
	}
}

static void examples(void **state)
{
	static const struct {
		const char *allow, *deny, *method, *target;
		bool allowed;
	} rows[] = {
		{ "read", NULL, "HEAD", "/a?b=../;", true },
		{ "read", NULL, "POST", "/a", false },
		{ "read", NULL, "get", "/a", false },
		{ "*", NULL, "PURGE", "/a", true },
		{ "*", NULL, "connect", "/a", false },
		{ "*", NULL, "", "/a", false },
		{ "GET /api/**", NULL, "GET", "/api", true },
		{ "GET /api/**", NULL, "GET", "/api/", true },
		{ "GET /api/**", NULL, "GET", "/%61pi/a/b", true },
		{ "GET /api/**", NULL, "GET", "/apix", false },
		{ "GET /api/**", NULL, "GET", "/API/a", false },
		{ "GET /api/**", NULL, "GET", "/api%2Fa", false },
		{ "GET /a/**/b", NULL, "GET", "/a/b", true },
		{ "GET /a/*/b", NULL, "GET", "/a/x/y/b", false },
		{ "GET /a/*", NULL, "GET", "/a/", false },
		{ "GET /a", NULL, "GET", "/a/", false },
		{ "GET /**.json", NULL, "GET", "/a/b.json", true },
		{ "GET /%2A", NULL, "GET", "/a", false },
		{ "GET /**", NULL, "GET", "/@scope%2Fpkg", true },
		{ "GET /*", NULL, "GET", "/@scope%2Fpkg", false },
		{ "GET /@scope/*", NULL, "GET", "/@scope%2Fpkg", false },
		{ "GET /@scope%2F*", NULL, "GET", "/@scope%2fpkg", true },
		{ "read", NULL, "GET", "/a%2520b/100%25/C%23/.git/...", true },

		{ "*", "POST /admin", "post", "/ADMIN/", false },
		{ "*", "POST /admin", "GET", "/admin", true },
		{ "*", "* /admin/", "GET", "/admin", false },
		{ "*", "* /admin", "GET", "/admin%2F", false },
		{ "*", "* /admin", "GET", "/admin%3Fx", false },
		{ "*", "* /admin", "GET", "/%2561dmin", false },
		{ "*", "* /admin", "GET", "/admins", true },
		{ "*", "* /a/*/c", "GET", "/a%2Fx%2Fy/c", false },
		{ "*", "* /a%2Fb", "GET", "/a/b", false },

		{ "read", NULL, "POST", "/r/git-upload-pack", false },
		{ "git-fetch", NULL, "POST", "/r/git-upload-pack", true },
		{ "git-fetch", NULL, "GET", "/r/info/refs?service=git-upload-pack", true },
		{ "git-fetch", NULL, "GET", "/r/info/refs", false },
		{ "git-fetch", NULL, "GET", "/r/info/refs?service=git-receive-pack", false },
		{ "git-fetch", NULL, "GET", "/r/info/refs?service=git-upload-pack&service=x",
		  false },
		{ "git-fetch", NULL, "POST", "/r/git-receive-pack", false },
		{ "git-fetch", NULL, "POST", "/r%2Fgit-upload-pack", false },
		{ "git-fetch /o/*", NULL, "POST", "/o/r.git/git-upload-pack", true },
		{ "git-fetch /o/**", NULL, "POST", "/o/r.git/git-upload-pack", true },
		{ "git-fetch /o/*", NULL, "POST", "/p/r.git/git-upload-pack", false },
		{ "*", "git-push", "GET", "/r/info/refs?service=git-upload-pack", true },
		{ "*", "git-push", "GET", "/r/info/refs?a=%00&%73ervice=GIT-%72eceive-pack",
		  false },
		{ "*", "git-push", "POST", "/r%2FGit-Receive-Pack/?x", false },
		{ "*", "git-push", "GET", "/r/blob/git-receive-pack", true },
		{ "*", "git-push /o/r", "POST", "/o/r.git/git-receive-pack", false },
		{ "*", "git-push /o/r.git", "POST", "/o/R/git-receive-pack", false },
		{ "*", "git-push /o/r", "POST", "/o/s/git-receive-pack", true },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		if (decide_by(rows[i].allow, rows[i].deny, rows[i].method, rows[i].target)
		            .allowed != rows[i].allowed)
			fail_because("row %zu: %s %s", i, rows[i].method, rows[i].target);
}

static void an_ambiguous_path_is_refused_if_a_rule_has_items(void **state)
{
	/* clang-format off */
	static const char *const targets[] = {
		"/ok/../admin", "/ok/%2e%2e/admin", "//admin", "/admin;x", "/%252e", "/a%252eb",
		"/ok/.", "/ok/.%2E", "/ok%2F..%2Fadmin", "/%2Fadmin", "/a%252Fb", "/a%3Bx", "/a%253Bx",
		"/a\\b", "/a%5cb", "/a%255cb", "/a%00", "/a%2500", "/a\n", "/a%7f", "/a#b", "/a%", "/a%2",
		"/a%zz", "/%c0%ae", "/%e0%80%ae", "/%f0%80%80%ae", "/%25c0%25ae", "/%25252e",
		"/%25%32%65", "/ok/..%20/a", "/ok/..%3F", "", "*", "admin", "http://a.test/", "?a",
	};
	/* clang-format on */
	static const struct request_rule rules[] = {
		{ REQUEST_NO_ITEMS, "", FOREVER, false, false },
		{ "read", "", SECOND, false, false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		struct request_verdict verdict = decide_by("*", NULL, "GET", targets[i]);

		if (verdict.allowed || !verdict.fault || request_item_for("GET", targets[i]))
			fail_because("%s", targets[i]);
		assert_false(request_decide(rules, 2, "GET", targets[i], 0).allowed);
		assert_true(request_decide(rules, 2, "GET", targets[i], SECOND).allowed);
	}
}

static void a_loud_denial_comes_first_and_an_ended_rule_never(void **state)
{
	static const struct request_rule rules[] = {
		{ "POST", "", SECOND, false, false },
		{ "* /a/**", "", FOREVER, true, true },
		{ "* /a/b", "", FOREVER, true, false },
	};

	(void)state;
	assert_ptr_equal(request_decide(rules, 3, "POST", "/", 0).rule, &rules[0]);
	assert_ptr_equal(request_decide(rules, 3, "POST", "/a", 0).rule, &rules[1]);
	assert_ptr_equal(request_decide(rules, 3, "POST", "/a/b", 0).rule, &rules[2]);
	assert_false(request_decide(rules, 3, "POST", "/", SECOND).allowed);
	assert_false(request_decide(NULL, 0, "GET", "/", 0).allowed);
}

static char *random_path(__u64 *seed, const char *const *pieces, unsigned kinds, unsigned most)
{
	char *path = xalloc(most * 32 + 2), *end = stpcpy(path, "/");

	for (unsigned count = model_random(seed, most + 1); count; count--)
		end = stpcpy(end, pieces[model_random(seed, kinds)]);
	return path;
}

/* The plain meaning of a pattern, by backtracking. */
static bool model_matches(const char *pattern, const char *path)
{
	if (!strncmp(pattern, "/**", 3) && strchr("/", pattern[3]) &&
	    model_matches(pattern + 3, path))
		return true;
	if (!strncmp(pattern, "/*", 2) && strchr("/", pattern[2]) &&
	    (*path != '/' || strchr("/", path[1])))
		return false;
	if (*pattern != '*')
		return *pattern == *path && (!*path || model_matches(pattern + 1, path + 1));

	bool deep = pattern[1] == '*';

	return model_matches(pattern + 1 + deep, path) ||
	       (*path && (deep || *path != '/') && model_matches(pattern, path + 1));
}

/* The padding moves each kind of step across the end of a word of the matcher's state. */
static void the_matcher_agrees_with_backtracking(void **state)
{
	static const char *const pieces[] = { "a", "b", "/a", "/b", "/", "*", "**", "/*", "/**" };
	__u64 seed = 1;
	size_t matched = 0;

	(void)state;
	for (int i = 0; i < 5 * CASES; i++) {
		AUTO_FREE char *glob = random_path(&seed, pieces, ARRAY_SIZE(pieces), 5);
		AUTO_FREE char *tail = random_path(&seed, pieces, 5, 4);
		int padding = 52 + (int)model_random(&seed, 14);
		AUTO_FREE char *pattern = xasprintf("/%0*d%s", padding, 0, glob);
		AUTO_FREE char *path = xasprintf("/%0*d%s", padding, 0, tail);
		char decoded[128];

		if (strstr(pattern, "***") || strstr(path, "//") ||
		    path_decode(pattern, strlen(pattern), true, decoded))
			continue;

		bool matches = model_matches(pattern, path);

		if (path_matches(decoded, path, strlen(path), false) != matches)
			fail_because("%s and %s", pattern, path);
		matched += matches;
	}
	assert_true(matched > 1000);
}

static void the_item_for_a_request_allows_it_and_denies_it(void **state)
{
	/* clang-format off */
	static const char *const pieces[] = {
		"a", "/B", "/", ".", "*", "%2F", "%2a", "%25", "%20", "\"", "{", "\xc3\xbc", "%3F", "?", ".git",
		"/info/refs", "?service=git-upload-pack", "/git-receive-pack",
	};
	/* clang-format on */
	static const char *const methods[] = { "GET", "POST", "PROPFIND", "PURGE", "get" };
	__u64 seed = 1;

	(void)state;
	for (int i = 0; i < CASES; i++) {
		AUTO_FREE char *tail = random_path(&seed, pieces, ARRAY_SIZE(pieces), 5);
		int padding = i % 10 ? 1 : 1000 + (int)model_random(&seed, 20);
		AUTO_FREE char *target = xasprintf("/%0*d%s", padding, 0, tail);
		const char *method = methods[model_random(&seed, ARRAY_SIZE(methods))];
		AUTO_FREE char *item = request_item_for(method, target);

		assert_int_equal(item != NULL, decide_by("*", NULL, method, target).allowed);
		if (item && (!decide_by(item, NULL, method, target).allowed ||
		             decide_by(item, NULL, method, "/other").allowed ||
		             decide_by("*", item, method, target).allowed))
			fail_because("%s for %s %s", item, method, target);
	}
}

/* Backtracking would not end. */
static void many_stars_take_no_long_time(void **state)
{
	char item[REQUEST_MAX_ITEM] = "GET /", *end = item + strlen(item);
	AUTO_FREE char *target = xasprintf("/%016000d", 0);

	(void)state;
	for (int i = 0; i < 200; i++)
		end = stpcpy(end, "**0*0");
	assert_true(decide_by(item, NULL, "GET", target).allowed);
	stpcpy(end, "1");
	assert_true(decide_by("read", item, "GET", target).allowed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(items_have_one_spelling),
		cmocka_unit_test(a_wrong_item_says_why),
		cmocka_unit_test(examples),
		cmocka_unit_test(an_ambiguous_path_is_refused_if_a_rule_has_items),
		cmocka_unit_test(a_loud_denial_comes_first_and_an_ended_rule_never),
		cmocka_unit_test(the_matcher_agrees_with_backtracking),
		cmocka_unit_test(the_item_for_a_request_allows_it_and_denies_it),
		cmocka_unit_test(many_stars_take_no_long_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
