#include "events/redact.h"

#include <ctype.h>
#include <libpsl.h>
#include <string.h>

#include "util/net.h"
#include "util/text.h"

/* The characters that delimit a name in a hint, a rule or a message. */
#define SEPARATORS " \t\n'\",;:/()[]"

/* The operator or the daemon sets these fields, so a sandbox cannot hide data in them. */
static bool is_exempt(const char *key)
{
	static const char *const keys[] = { "time", "host", "sandbox", "labels" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (!strcmp(key, keys[i]))
			return true;
	return false;
}

static bool holds_names(const char *key)
{
	return !strcmp(key, "dialled") || !strcmp(key, "via") || !strcmp(key, "other_names");
}

/* How many of the name's bytes lie left of its registrable domain. */
static size_t secret_length(const char *name, size_t length)
{
	AUTO_FREE char *lower = xstrndup(name, length);
	struct address address;

	while (length && lower[length - 1] == '.')
		lower[--length] = '\0';
	for (size_t i = 0; i < length; i++)
		lower[i] = tolower((unsigned char)lower[i]);
	if (address_parse(lower, &address))
		return 0;

	const char *domain = psl_registrable_domain(psl_builtin(), lower + strspn(lower, "."));
	size_t left = domain ? domain - lower : 0;

	/* A rule's wildcard carries no data, so it is not masked. */
	return strspn(lower, "*.") >= left ? 0 : left;
}

static void put_name(FILE *out, const char *name, size_t length)
{
	size_t secret = secret_length(name, length);

	if (secret)
		fputs(REDACTED ".", out);
	fwrite(name + secret, 1, length - secret, out);
}

/* The event's own name is masked as a whole, since it may hold separators. */
static void redact_string(json_t *string, const char *name)
{
	size_t name_length = strlen(name), size;
	AUTO_FREE char *masked = NULL;
	FILE *out = open_memstream(&masked, &size);

	if (!out)
		abort();
	for (const char *at = json_string_value(string); *at;) {
		size_t length = strcspn(at, SEPARATORS);

		if (name_length > length && text_starts_with(at, name))
			length = name_length;
		put_name(out, at, length ?: 1);
		at += length ?: 1;
	}
	fclose(out);
	json_string_set_nocheck(string, masked);
}

/* With no `name`, each string is a name itself. */
static void redact_value(json_t *value, const char *name)
{
	const char *key;
	json_t *part;
	size_t i;

	if (json_is_string(value) && strchr(json_string_value(value), '.'))
		redact_string(value, name ?: json_string_value(value));
	json_array_foreach(value, i, part)
		redact_value(part, name);
	json_object_foreach(value, key, part)
		redact_value(part, name);
}

/* A request's hint has one item, with a path that is the sandbox's own text. */
static void redact_paths(json_t *event)
{
	const char *hint = json_text(event, "hint");
	const char *items = hint ? strstr(hint, "http: [") : NULL;
	const char *path = items ? strchr(items, '/') : NULL;

	if (!json_object_get(event, "path"))
		return;
	json_object_set_new(event, "path", json_string("/" REDACTED));
	if (path)
		json_object_set_new(
			event, "hint",
			json_sprintf("%.*s/" REDACTED "\"]}", (int)(path - hint), hint));
}

void redact_event(json_t *event)
{
	AUTO_FREE char *name = xstrdup(json_text(event, "name") ?: "");
	const char *key;
	json_t *value;

	redact_paths(event);
	json_object_foreach(event, key, value)
		if (!is_exempt(key))
			redact_value(value, holds_names(key) ? NULL : name);
}
