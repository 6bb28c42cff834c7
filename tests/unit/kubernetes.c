/* What the policies say about a pod, and what is reported to the API server. */
#include "support/policies.h"

#include "kubernetes/event_queue.h"
#include "kubernetes/object.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/policy_object.h"
#include "kubernetes/policy_spec.h"
#include "kubernetes/resources.h"
#include "kubernetes/selector.h"
#include "kubernetes/splitter.h"
#include "kubernetes/unguarded.h"
#include "util/text.h"

#define UNUSED __attribute__((unused))
#define AGENT "'podSelector': {'matchLabels': {'app': 'agent'}}"

/* Single quotes stand for double ones. */
static PRINTF(1, 2) json_t *parse(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	AUTO_FREE char *text = xvasprintf(format, arguments);
	va_end(arguments);

	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';

	json_t *json = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);

	if (!json)
		fail_because("not JSON: %s", text);
	return json;
}

static void assert_json(const json_t *json, const char *expected)
{
	AUTO_JSON json_t *wanted = parse("%s", expected);
	AUTO_FREE char *text = json_dumps(json, 0);

	if (!json_equal(json ?: json_null(), wanted))
		fail_because("%s is not %s", text ?: "null", expected);
}

static void selectors(void **state UNUSED)
{
	static const struct {
		const char *requirement;
		bool valid, matches;
	} rows[] = {
		{ "'key': 'a', 'operator': 'In', 'values': ['0', '1']", true, true },
		{ "'key': 'a', 'operator': 'In', 'values': ['2']", true, false },
		{ "'key': 'z', 'operator': 'In', 'values': ['']", true, false },
		{ "'key': 'a', 'operator': 'NotIn', 'values': ['1']", true, false },
		{ "'key': 'a', 'operator': 'NotIn', 'values': ['2']", true, true },
		{ "'key': 'z', 'operator': 'NotIn', 'values': ['1']", true, true },
		{ "'key': 'empty', 'operator': 'Exists'", true, true },
		{ "'key': 'z', 'operator': 'Exists', 'values': []", true, false },
		{ "'key': 'a', 'operator': 'DoesNotExist'", true, false },
		{ "'key': 'z', 'operator': 'DoesNotExist'", true, true },
		{ "'key': 'z', 'operator': 'In'", false, true },
		{ "'key': 'z', 'operator': 'In', 'values': [1]", false, true },
		{ "'key': 'z', 'operator': 'Exists', 'values': ['1']", false, true },
		{ "'key': 'z', 'operator': 'Exists', 'value': '1'", false, true },
		{ "'key': 'z', 'operator': 'Gt'", false, true },
		{ "'operator': 'Exists'", false, true },
	};
	AUTO_JSON json_t *labels = parse("{'a': '1', 'empty': ''}");
	AUTO_JSON json_t *empty = parse("{}");
	struct error error;

	assert_true(selector_matches(NULL, labels) && selector_matches(empty, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_JSON json_t *selector =
			parse("{'matchLabels': {'a': '1'}, 'matchExpressions': [{%s}]}",
		              rows[i].requirement);

		if (!selector_check(selector, "s", &error) != rows[i].valid ||
		    selector_matches(selector, labels) != rows[i].matches)
			fail_because("%s", rows[i].requirement);
		assert_false(selector_matches(selector, empty));
	}
}

static void bad_specs(void **state UNUSED)
{
	static const char *const rows[][2] = {
		{ "'denny': []", "spec.denny is not a key" },
		{ "'proxy': 'none'", "spec.proxy is not a key" },
		{ "'secrets': {}", "spec.secrets is not a key" },
		{ "'namespaceSelector': {}", "spec.namespaceSelector is not a key" },
		{ "'dns': {'upstream': ['192.0.2.1']}", "only trusted_ranges" },
		{ "'use': ['python', '/etc/passwd']", "spec.use[1] must name a preset" },
		{ "'use': '/etc/passwd'", "spec.use is a list" },
		{ "'use': [['/etc/passwd']]", "spec.use[0] must name a preset" },
		{ "'use': ['pithon']", "spec.use[0]: there is no such preset" },
		{ "'allow': [null]", "spec.allow[0] must be a string" },
		{ "'mode': 'off'", "spec.mode" },
		{ "'max_sent': '100M'", "spec.max_sent: " },
		{ "'expires': '2027-01-05T10:10:00'", "'expires' is a time" },
		{ "'expires': '2027-01-05T10:10:00Z', 'dns': {'trusted_ranges': ['10.0.0.0/8']}",
		  "would outlast 'expires'" },
		{ "'podSelector': {'app': 'agent'}", "spec.podSelector may have only" },
		{ "'use': ['go'], 'allow': ['a.test', '10.0.0.5/24']", "spec.allow[1]: " },
		{ "'allow': [{'to': 'a.test', 'privat': true}]", "did you mean 'private'" },
		{ "'allow': ['a.test\\nproxy: none']", "spec.allow[0]: " },
		{ "'allow': ['a.test\\u2028proxy: none']", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_JSON json_t *json = parse("{%s}", rows[i][0]);
		AUTO_JSON json_t *text = policy_spec_to_text(json);
		AUTO(policy_spec_clear) struct policy_spec spec = { 0 };
		struct error error;

		if (policy_spec_read("team/p", json_string_value(text), &spec, &error) != -EINVAL)
			fail_because("%s loads", rows[i][0]);
		assert_contains(error.text, rows[i][1]);
		assert_string_equal(json_text(spec.document, "text"), "allow: []\n");
	}
}

static struct resources *resources;
static json_t *stored;

static int start(void **state UNUSED)
{
	resources = resources_new();
	stored = json_object();
	return 0;
}

static int stop(void **state UNUSED)
{
	resources_free(resources);
	json_decref(stored);
	return 0;
}

static bool put_with_status(const char *namespace, const char *name, const char *spec,
                            const char *status)
{
	AUTO_JSON json_t *object = parse("{'metadata': {'namespace': '%s', 'name': '%s', "
	                                 "'generation': 1}, 'spec': {%s}, 'status': {%s}}",
	                                 namespace, name, spec, status);
	json_t *after = policy_object_trim(object);
	bool changed = resources_update(resources, json_object_get(stored, name), after);

	json_object_set_new(stored, name, after);
	return changed;
}

static void put(const char *namespace, const char *name, const char *spec)
{
	assert_true(put_with_status(namespace, name, spec, ""));
}

static struct ruling judge(const char *app)
{
	AUTO_JSON json_t *namespace = parse("{'metadata': {'labels': {'tier': 'low'}}}");
	AUTO_JSON json_t *pod =
		parse("{'metadata': {'namespace': 'team', 'labels': {'app': '%s'}}}", app);
	struct ruling ruling;

	resources_judge(resources, pod, namespace, &ruling);
	return ruling;
}

/* The documents' texts, joined, after the mode. */
static void assert_source(const char *app, const char *expected)
{
	AUTO(ruling_clear) struct ruling ruling = judge(app);
	AUTO(policy_release) struct policy *policy = NULL;
	char text[1024] = "not selected", *end = text;
	const json_t *document;
	size_t index;

	if (ruling.selected) {
		assert_int_equal(policy_load(ruling.source, &policy, &(struct error){ "" }), 0);
		end = stpcpy(end, policy->audit ? "audit\n" : "");
	}
	json_array_foreach(json_object_get(ruling.source, "documents"), index, document)
		end = stpcpy(end, json_text(document, "text"));
	assert_string_equal(text, expected);
}

static void pooling(void **state UNUSED)
{
	put("team", "b", AGENT ", 'mode': 'audit', 'allow': ['b.test'], 'max_sent': 4096");
	put("team", "a", AGENT ", 'mode': 'audit', 'expires': '2027-01-05T10:10:00Z'");
	put("other", "elsewhere", "'allow': ['other.test']");
	put("", "high", "'namespaceSelector': {'matchLabels': {'tier': 'high'}}, 'allow': ['*']");
	assert_source("web", "not selected");
	assert_source("agent", "audit\nallow: []\nallow:\n- \"b.test\"\nmax_sent: 4096\n");

	put("", "z", "'namespaceSelector': {'matchLabels': {'tier': 'low'}}, 'inbound': 'deny'");
	assert_source("web", "inbound: \"deny\"\n");
	assert_source("agent",
	              "inbound: \"deny\"\nallow: []\nallow:\n- \"b.test\"\nmax_sent: 4096\n");

	AUTO(ruling_clear) struct ruling ruling = judge("agent");

	assert_json(ruling.policies, "['z', 'team/a', 'team/b']");
	assert_json(json_array_get(json_object_get(ruling.source, "documents"), 1),
	            "{'name': 'EgressPolicy/team/a', 'text': 'allow: []\\n', "
	            "'expires': '2027-01-05T10:10:00Z'}");
	assert_true(resources_update(resources, json_object_get(stored, "z"), NULL));
	assert_source("web", "not selected");
}

static void a_bad_policy_keeps_its_last_good_spec(void **state UNUSED)
{
	put("team", "p", AGENT ", 'allow': ['a.test']");
	assert_false(
		put_with_status("team", "p", AGENT ", 'allow': ['a.test']", "'conditions': []"));
	put("team", "p", "'allow': ['b.test', 'b test']");
	assert_source("agent", "allow:\n- \"a.test\"\n");
	assert_source("web", "allow: []\n");
}

static void an_agent_starts_while_a_policy_is_bad(void **state UNUSED)
{
	const char *bad = "'mode': 'audit', 'allow': ['*'], 'deny': ['b test', 'b.test'], "
			  "'max_sent': 'much', 'inbound': 'deny'";

	put("", "p", bad);
	assert_source("agent", "deny:\n- \"b.test\"\ninbound: \"deny\"\n");
	assert_true(put_with_status("", "p", bad,
	                            "'lastGoodGeneration': 1, "
	                            "'lastGoodSpec': '{\\'deny\\': [\\'a.test\\']}'"));
	assert_source("agent", "deny:\n- \"a.test\"\n");
}

static void put_patterns(const char *name, const char *key)
{
	char spec[POLICY_MAX_WILDCARDS * 32], *end = spec + sprintf(spec, "'%s': [", key);

	for (int i = 0; i < POLICY_MAX_WILDCARDS * 2 / 3; i++)
		end += sprintf(end, "'*%s%dy*.a.test', ", name, i);
	stpcpy(end, "'last.test'], 'max_sent': 1");
	put("team", name, spec);
}

static void a_namespace_cannot_hold_off_a_denial(void **state UNUSED)
{
	put_patterns("a", "allow");
	put_patterns("b", "allow");
	put("", "c", "'allow': ['a.test'], 'deny': ['b.test']");
	assert_source("agent",
	              "allow:\n- \"a.test\"\ndeny:\n- \"b.test\"\nmax_sent: 1\nmax_sent: 1\n");

	AUTO(ruling_clear) struct ruling ruling = judge("agent");

	assert_contains(ruling.problem, "only the cluster's allow anything");
	put_patterns("a", "deny");
	put_patterns("b", "deny");
	assert_source("agent", "allow: []\ninbound: deny\n");
}

static void pods(void **state UNUSED)
{
	static const char *const rows[][2] = {
		{ "'hostNetwork': true", "it has hostNetwork" },
		{ "'hostPID': true", "it has hostPID" },
		{ "'ephemeralContainers': [{'name': 'c', 'securityContext': {'privileged': true}}]",
		  "its container c is privileged" },
		{ "'initContainers': [{'name': 'c', 'securityContext': {'capabilities': "
		  "{'add': ['cap_sys_admin']}}}]",
		  "its container c adds the capability SYS_ADMIN" },
		{ "'containers': [{'securityContext': {'capabilities': {'add': ['NET_RAW']}}}]",
		  "" },
		{ "'volumes': [{'hostPath': {'path': '/'}}]", "it mounts the node's /" },
		{ "'volumes': [{'hostPath': {'path': '/var//run'}}]",
		  "it mounts the node's /var//run" },
		{ "'volumes': [{'hostPath': {'path': '/process'}}, {'emptyDir': {}}]", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_JSON json_t *pod =
			parse("{'metadata': {'name': 'p', 'annotations': {'large': 'x', "
		              "'postern.internal/lockdown': '%s'}}, 'spec': {%s}}",
		              i % 2 ? "true" : "false", rows[i][0]);
		AUTO_JSON json_t *kept = pod_object_trim(pod);

		assert_string_equal(pod_object_escape(kept) ?: "", rows[i][1]);
		assert_int_equal(pod_object_is_locked_down(kept), i % 2);
		assert_null(object_at(kept, "metadata.annotations.large"));
	}
}

static void a_node_changes_only_its_own_entries(void **state UNUSED)
{
	AUTO_JSON json_t *policy =
		parse("{'metadata': {'name': 'p'}, 'status': {'unguarded': {"
	              "'t/gone': {'node': 'me'}, 't/theirs': {'node': 'other'}, "
	              "'t/moved': {'node': 'other'}, 't/same': {'node': 'me', 'reason': 'r'}}}}");
	AUTO_JSON json_t *mine = parse("{'t/new': {'reason': 'r', 'policies': ['p']}, "
	                               "'t/same': {'reason': 'r', 'policies': ['p']}, "
	                               "'t/moved': {'reason': 'r', 'policies': ['p']}, "
	                               "'t/unrelated': {'reason': 'r', 'policies': ['q']}}");
	AUTO_JSON json_t *patch = unguarded_patch(policy, "me", mine);
	json_t *entries = object_at(policy, "status.unguarded");

	assert_json(patch,
	            "{'unguarded': {'t/gone': null, 't/new': {'node': 'me', 'reason': 'r'}}}");
	json_object_del(entries, "t/gone");
	for (char name[] = "A"; json_object_size(entries) < POLICY_MAX_UNGUARDED; name[0]++)
		json_object_set_new(entries, name, json_object());
	assert_null(unguarded_patch(policy, "me", mine));
}

static void assert_event(struct event_queue *queue, __u64 now, const char *message)
{
	__u64 next;
	AUTO_JSON json_t *event = event_queue_take(queue, now, &next);

	assert_string_equal(object_text(event, "message"), message);
}

static void events_are_merged_for_a_pod(void **state UNUSED)
{
	AUTO(event_queue_clear) struct event_queue queue = { 0 };
	AUTO_JSON json_t *pod = parse("{'metadata': {'uid': '1'}}");

	for (int i = 0; i < EVENTS_POD_BURST; i++) {
		event_queue_deny(&queue, pod, "\x1b[2J\xff", 1, false);
		assert_event(&queue, SECOND, "Denied 1 attempt: \\x1b[2J\\xff");
	}
	for (char name[] = "a"; name[0] < 'f'; name[0]++)
		event_queue_deny(&queue, pod, name, 2, false);
	assert_event(&queue, SECOND, "");
	event_queue_warn(&queue, pod, "Unguarded", "why");
	assert_event(&queue, SECOND, "why");
	event_queue_warn(&queue, pod, "Unguarded", "why");
	assert_event(&queue, SECOND, "");
	assert_event(&queue, SECOND + EVENTS_POD_PERIOD, "Denied 10 attempts: a, b, c, and others");
}

static void events_are_bounded_for_a_node(void **state UNUSED)
{
	AUTO(event_queue_clear) struct event_queue queue = { 0 };
	AUTO_JSON json_t *named = json_object();
	const unsigned periods = 10;
	unsigned sent = 0;
	__u64 next;

	for (__u64 now = 0; now <= periods * EVENTS_NODE_PERIOD; now += EVENTS_NODE_PERIOD / 4) {
		for (int i = 0; i < 100; i++) {
			AUTO_JSON json_t *pod = parse("{'metadata': {'uid': '%d'}}", i);

			event_queue_deny(&queue, pod, "a.test", 1, false);
		}
		for (json_t *event; (event = event_queue_take(&queue, now, &next)); sent++)
			json_object_set_new(named, object_text(event, "involvedObject.uid"), event);
		assert_true(next > now && next <= now + EVENTS_NODE_PERIOD);
	}
	assert_int_equal(sent, EVENTS_NODE_BURST + periods);
	assert_int_equal(json_object_size(named), sent);
}

static void collect(void *objects, const json_t *object)
{
	json_array_append_new(objects, json_deep_copy(object));
}

static bool feed(struct splitter *splitter, const char *text, size_t times)
{
	while (times--)
		if (!splitter_feed(splitter, text, strlen(text)))
			return false;
	return true;
}

static void no_object_stalls_a_watch(void **state UNUSED)
{
	AUTO_JSON json_t *objects = json_array();
	AUTO(splitter_clear) struct splitter splitter = { .take = collect, .context = objects };

	assert_true(feed(&splitter, "{\"\\u0000\": \"\\\\u0000}\", \"n\": 100000000000000000000}\n",
	                 1));
	assert_json(objects, "[{'\\ufffd': '\\\\u0000}', 'n': 1e20}]");
	assert_true(feed(&splitter, "{\"a\":", 5000) && feed(&splitter, "\"}\"", 1) &&
	            feed(&splitter, "}", 5000));
	assert_int_equal(json_array_size(objects), 2);
	assert_true(feed(&splitter, "{\"", 1));
	assert_false(feed(&splitter, "12345678", SPLITTER_MAX_OBJECT / 8));
}

#define WITH_RESOURCES(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(selectors),
		cmocka_unit_test(bad_specs),
		WITH_RESOURCES(pooling),
		WITH_RESOURCES(a_bad_policy_keeps_its_last_good_spec),
		WITH_RESOURCES(an_agent_starts_while_a_policy_is_bad),
		WITH_RESOURCES(a_namespace_cannot_hold_off_a_denial),
		cmocka_unit_test(pods),
		cmocka_unit_test(a_node_changes_only_its_own_entries),
		cmocka_unit_test(events_are_merged_for_a_pod),
		cmocka_unit_test(events_are_bounded_for_a_node),
		cmocka_unit_test(no_object_stalls_a_watch),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
