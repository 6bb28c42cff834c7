#include "events/fields.h"

#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "events/labels.h"
#include "shared/postern.h"
#include "util/text.h"

#define MAX_WORD 32
#define MAX_PATH_SHOWN 80

bool event_is_of(const json_t *event, const char *sandbox, const json_t *selector)
{
	return (!sandbox || json_says(event, "sandbox", sandbox) ||
	        json_says(event, "sandbox_id", sandbox)) &&
	       labels_match(selector, json_object_get(event, "labels"));
}

bool event_is_usage(const json_t *event)
{
	return json_says(event, "verdict", "allow") && json_object_get(event, "sent");
}

json_int_t field_count(const json_t *event)
{
	json_int_t count = json_integer_value(json_object_get(event, "count"));

	return count < 1 ? !event_is_usage(event) : MIN(count, UINT32_MAX);
}

char *field_clipped(const json_t *event, const char *key, size_t limit, const char *otherwise)
{
	return text_clipped(json_text(event, key) ?: otherwise, limit);
}

char *field_destination(const json_t *event)
{
	AUTO_FREE char *proto = field_clipped(event, "proto", MAX_WORD, "unknown");
	AUTO_FREE char *host =
		field_clipped(event, "name", NAME_SIZE, json_text(event, "addr") ?: "");
	json_int_t port = json_integer_value(json_object_get(event, "port"));
	bool tcp = !strcmp(proto, "tcp");

	if (!*host)
		return xasprintf("%s socket", proto);
	if (json_text(event, "direction"))
		return xasprintf("from %s to %lld/%s", host, port, proto);
	if (!strcmp(proto, "dns"))
		return xasprintf("%s (look-up)", host);
	if (!port)
		return xasprintf("%s/%s", host, proto);
	return xasprintf(strchr(host, ':') ? "[%s]:%lld%s%s" : "%s:%lld%s%s", host, port,
	                 tcp ? "" : "/", tcp ? "" : proto);
}

const char *field_hinted_entry(const json_t *event)
{
	const char *hint = json_text(event, "hint");

	if (!hint || !text_starts_with(hint, "allow ") || field_advice(event))
		return NULL;
	return hint + strlen("allow ");
}

char *field_request(const json_t *event)
{
	AUTO_FREE char *method = field_clipped(event, "method", MAX_WORD, "");
	AUTO_FREE char *path = field_clipped(event, "path", MAX_PATH_SHOWN, "");

	return xasprintf("%s%s%s", method, *path ? " " : "", path);
}

const char *field_advice(const json_t *event)
{
	if (json_says(event, "reason", "foreign-credential"))
		return "have the client send the secret's variable, not a key of its own, or set "
		       "'exclusive: false' on the secret";
	if (json_says(event, "reason", "bad-certificate"))
		return "mend the server's certificate, or add its CA to the host's trust store";
	if (json_says(event, "reason", "gateway-required"))
		return "only the gateway reaches this host: open a new TCP connection, and if that "
		       "fails see 'postern status'";
	if (!json_text(event, "method") || json_text(event, "hint") || json_text(event, "rule"))
		return NULL;
	if (json_says(event, "reason", "name-mismatch"))
		return "have the client send a Host that is the name it connected to";
	if (json_says(event, "reason", "request-not-allowed") && json_text(event, "detail"))
		return "no rule can allow such a request, so change what the client sends";
	return NULL;
}

void programs_add(struct programs *programs, const char *name)
{
	AUTO_FREE char *clipped = text_clipped(name ?: "", MAX_WORD);

	for (size_t i = 0; *clipped && i < MAX_PROGRAMS; i++) {
		if (!programs->names[i]) {
			programs->names[i] = TAKE(clipped);
			return;
		}
		if (!strcmp(programs->names[i], clipped))
			return;
	}
}

json_t *programs_json(const struct programs *programs)
{
	json_t *names = json_array();

	for (size_t i = 0; i < MAX_PROGRAMS && programs->names[i]; i++)
		json_array_append_new(names, text_json(programs->names[i]));
	return names;
}

void programs_clear(struct programs *programs)
{
	for (size_t i = 0; i < MAX_PROGRAMS; i++)
		free(TAKE(programs->names[i]));
}

char *texts_join(const json_t *texts)
{
	char *joined = xstrdup("");
	const json_t *text;
	size_t i;

	json_array_foreach(texts, i, text) {
		AUTO_FREE char *before = joined;

		joined = xasprintf("%s%s%s", before, i ? ", " : "", json_string_value(text) ?: "");
	}
	return joined;
}
