#include "export/otlp.h"

#include <string.h>

#include "cli/output/display.h"
#include "util/text.h"
#include "util/timestamp.h"

struct severity {
	int number;
	const char *text;
};

static bool is_one_of(const char *word, const char *const *words)
{
	while (word && *words)
		if (!strcmp(word, *words++))
			return true;
	return false;
}

static json_t *key_values(json_t *object);

/* An AnyValue. The encoding spells 64-bit integers as strings. jansson bounds the depth. */
static json_t *any_value(json_t *value)
{
	json_t *values, *each;
	size_t i;

	switch (json_typeof(value)) {
	case JSON_STRING:
		return json_pack("{s:O}", "stringValue", value);
	case JSON_INTEGER:
		return json_pack("{s:o}", "intValue",
		                 json_sprintf("%lld", json_integer_value(value)));
	case JSON_REAL:
		return json_pack("{s:O}", "doubleValue", value);
	case JSON_TRUE:
	case JSON_FALSE:
		return json_pack("{s:O}", "boolValue", value);
	case JSON_OBJECT:
		return json_pack("{s:{s:o}}", "kvlistValue", "values", key_values(value));
	case JSON_ARRAY:
		values = json_array();
		json_array_foreach(value, i, each)
			json_array_append_new(values, any_value(each));
		return json_pack("{s:{s:o}}", "arrayValue", "values", values);
	default:
		return json_object();
	}
}

static json_t *key_values(json_t *object)
{
	json_t *list = json_array(), *value;
	const char *key;

	json_object_foreach(object, key, value)
		json_array_append_new(
			list, json_pack("{s:s, s:o}", "key", key, "value", any_value(value)));
	return list;
}

/* The name that OpenTelemetry's semantic conventions have for a field, or NULL. */
static const char *standard_name(const json_t *event, const char *field)
{
	static const char *const names[][2] = {
		{ "name", "server.address" },        { "addr", "network.peer.address" },
		{ "port", "server.port" },           { "pid", "process.pid" },
		{ "uid", "process.user.id" },        { "comm", "process.title" },
		{ "method", "http.request.method" }, { "path", "url.path" },
	};

	if (!strcmp(field, "name") && json_says(event, "proto", "dns"))
		return "dns.question.name";
	/* A notice's `uid` is that of whoever asked for it, not of a process in the sandbox. */
	if (!strcmp(field, "uid") && json_object_get(event, "notice"))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(field, names[i][0]))
			return names[i][1];
	return NULL;
}

static void put_prefixed(json_t *attributes, const char *prefix, const char *key, json_t *value)
{
	AUTO_FREE char *name = xasprintf("%s%s", prefix, key);

	json_object_set(attributes, name, value);
}

static void put_field(json_t *attributes, const json_t *event, const char *field, json_t *value)
{
	const char *name = standard_name(event, field), *key;
	json_t *label;

	if (name) {
		json_object_set(attributes, name, value);
	} else if (!strcmp(field, "labels") && json_is_object(value)) {
		json_object_foreach(value, key, label)
			put_prefixed(attributes, "postern.label.", key, label);
	} else if (strcmp(field, "time") != 0 && strcmp(field, "host") != 0) {
		put_prefixed(attributes, "postern.", field, value);
	}
}

static void put_derived(json_t *attributes, const json_t *event)
{
	static const char *const transports[] = { "tcp", "udp", NULL };
	static const char *const methods[] = { "CONNECT", "DELETE", "GET", "HEAD",  "OPTIONS",
		                               "PATCH",   "POST",   "PUT", "TRACE", NULL };
	const char *proto = json_text(event, "proto"), *address = json_text(event, "addr");
	const char *method = json_text(event, "method");
	json_int_t seq = json_integer_value(json_object_get(event, "seq"));

	if (is_one_of(proto, transports))
		json_object_set_new(attributes, "network.transport", json_string(proto));
	if (address)
		json_object_set_new(attributes, "network.type",
		                    json_string(strchr(address, ':') ? "ipv6" : "ipv4"));
	if (address && json_says(event, "direction", "inbound"))
		json_object_set_new(attributes, "client.address", json_string(address));
	else if (address && !json_object_get(event, "name"))
		json_object_set_new(attributes, "server.address", json_string(address));
	if (method && !is_one_of(method, methods)) {
		json_object_set_new(attributes, "http.request.method", json_string("_OTHER"));
		json_object_set_new(attributes, "http.request.method_original",
		                    json_string(method));
	}
	if (seq)
		json_object_set_new(attributes, "log.record.uid",
		                    json_sprintf("%s-%lld", json_text(event, "host") ?: "", seq));
}

static json_t *attributes_of(json_t *event)
{
	AUTO_JSON json_t *attributes = json_object();
	const char *field;
	json_t *value;

	json_object_foreach(event, field, value)
		put_field(attributes, event, field, value);
	put_derived(attributes, event);
	return key_values(attributes);
}

static struct severity severity_of(const json_t *event)
{
	static const char *const warnings[] = { "deny",
		                                "would-deny",
		                                "budget-spent",
		                                "export-gap",
		                                "gap",
		                                "gateway-error",
		                                "gateway-untrusted",
		                                "keep-failed",
		                                "lockdown",
		                                "log-gap",
		                                "lookups-dropped",
		                                "lost",
		                                "reload-failed",
		                                "reload-warning",
		                                "resolver-restarted",
		                                "secret-unreadable",
		                                "table-full",
		                                "timeout",
		                                NULL };

	if (is_one_of(json_text(event, "notice") ?: json_text(event, "verdict"), warnings))
		return (struct severity){ 13, "WARN" };
	if (json_says(event, "verdict", "quiet"))
		return (struct severity){ 5, "DEBUG" };
	return (struct severity){ 9, "INFO" };
}

/* The line that `tail` prints into a pipe, less its time. */
static json_t *body_of(const json_t *event)
{
	AUTO_FREE char *line = NULL;
	size_t size;
	struct display display = { .out = open_memstream(&line, &size), .style = DISPLAY_PLAIN };

	if (!display.out)
		abort();
	display_event(&display, event);
	if (fclose(display.out))
		abort();
	line[strcspn(line, "\n")] = '\0';

	const char *space = strchr(line, ' ');

	return json_pack("{s:o}", "stringValue", text_json(space ? space + 1 : line));
}

static json_t *record_of(json_t *event, __u64 now)
{
	struct severity severity = severity_of(event);
	__u64 time;

	/* Zero means unknown. */
	if (!timestamp_parse(json_text(event, "time") ?: "", &time))
		time = 0;
	return json_pack("{s:o, s:o, s:i, s:s, s:o, s:o, s:o}", "timeUnixNano",
	                 json_sprintf("%llu", time), "observedTimeUnixNano",
	                 json_sprintf("%llu", now), "severityNumber", severity.number,
	                 "severityText", severity.text, "eventName",
	                 json_sprintf("postern.%s", json_text(event, "verdict") ?: "event"), "body",
	                 body_of(event), "attributes", attributes_of(event));
}

/* Adds a ResourceLogs, and returns its list of records. */
static json_t *add_resource(json_t *list, const char *host, json_t *resource)
{
	AUTO_JSON json_t *attributes = json_pack("{s:s*}", "host.name", *host ? host : NULL);
	json_t *records = json_array();

	json_object_update(attributes, resource);
	json_array_append_new(list, json_pack("{s:{s:o}, s:[{s:{s:s, s:s}, s:o}]}", "resource",
	                                      "attributes", key_values(attributes), "scopeLogs",
	                                      "scope", "name", "postern", "version", VERSION,
	                                      "logRecords", records));
	return records;
}

json_t *otlp_request(const json_t *events, size_t first, size_t count, json_t *resource, __u64 now)
{
	json_t *list = json_array(), *records = NULL;
	const char *last_host = NULL;

	for (size_t i = first; i < first + count; i++) {
		json_t *event = json_array_get(events, i);
		const char *host = json_text(event, "host") ?: "";

		if (!last_host || strcmp(host, last_host) != 0)
			records = add_resource(list, host, resource);
		last_host = host;
		json_array_append_new(records, record_of(event, now));
	}
	return json_pack("{s:o}", "resourceLogs", list);
}
