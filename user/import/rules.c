/* From the entries and URLs of a source to rules. Every rule passes through the policy's own
 * parser, and only its canonical spelling is kept. */
#include <string.h>

#include "import/importer.h"
#include "policy/ports.h"
#include "util/text.h"

void import_keep(struct import *import, const struct rule *rule)
{
	json_object_set_new(rule->deny ? import->deny : import->allow, rule->text, json_null());
}

static void add(struct import *import, const char *scheme, const char *host, const char *ports,
                const struct dialect *dialect)
{
	bool brackets = *ports == ':' && strchr(host, ':');
	AUTO_FREE char *to = xasprintf(brackets ? "%s[%s]%s" : "%s%s%s", scheme, host, ports);
	struct entry entry = { .to = to, .deny = dialect->deny };
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error error;

	if (dialect->public_only)
		entry.private = CHOICE_NO;
	if (rule_from_entry(&entry, &rule, &error))
		import_drop(import, "an entry", dialect->deny, error.text);
	else
		import_keep(import, &rule);
}

void import_add(struct import *import, const char *host, const char *ports,
                const struct dialect *dialect)
{
	add(import, "", host, ports, dialect);
	/* A denied name blocks no address, but to the source "*" is every host. */
	if (dialect->deny && !strcmp(host, "*")) {
		add(import, "", "0.0.0.0/0", ports, dialect);
		add(import, "", "::/0", ports, dialect);
	}
}

/* Cuts ":PORT" and brackets off in place, and returns the host. What is no port stays. */
static char *cut_port(char *text, __u16 *port)
{
	char *colon = strrchr(text, ':');

	if (colon && (colon == strchr(text, ':') || colon[-1] == ']')) {
		const char *end = colon + 1;

		if (port_read(&end, port) && !*end)
			*colon = '\0';
	}
	if (*text != '[' || !text_ends_with(text, "]"))
		return text;
	text[strlen(text) - 1] = '\0';
	return text + 1;
}

void import_entry(struct import *import, const char *where, const char *text,
                  const struct dialect *dialect)
{
	AUTO(hosts_clear) struct hosts hosts = { 0 };
	AUTO_FREE char *copy = text ? xstrdup(text) : NULL;
	__u16 port = 0;

	if (!hosts_read(import, where, copy && dialect->ports ? cut_port(copy, &port) : copy,
	                dialect, &hosts))
		return;

	const struct host *host = hosts.items;
	const char *usual =
		host->kind == HOST_PREFIX ? dialect->address_ports : dialect->name_ports;
	AUTO_FREE char *ports = port ? xasprintf(":%u", port) : xstrdup(usual ?: "");

	import_add(import, host->text, ports, dialect);
}

void import_entries(struct import *import, const json_t *object, const char *key,
                    const struct dialect *dialect)
{
	const json_t *list = import_array(import, object, key), *item;
	size_t index;

	json_array_foreach(list, index, item) {
		AUTO_FREE char *where = xasprintf("%s[%zu]", key, index);

		import_entry(import, where, json_string_value(item), dialect);
	}
}

void import_everything(struct import *import)
{
	static const struct dialect allow = { 0 };

	import_warn(import, "the source allows whatever it does not deny, so this policy opens the "
	                    "public internet; private addresses stay closed");
	import_add(import, "*", ":*", &allow);
	import_add(import, "0.0.0.0/0", "", &allow);
	import_add(import, "::/0", "", &allow);
}

/* The HOST[:PORT] of what follows "://", or NULL if that may be part of a credential: after a
 * password with an unescaped '/', '?' or '#', the '@' falls in what seems to be the path. */
static char *url_authority(const char *rest)
{
	size_t length = strcspn(rest, "/?#");
	const char *end = rest + length, *user = memrchr(rest, '@', length);
	const char *host = user ? user + 1 : rest, *late = strchr(end, '@');
	bool npm_scope = late && late[-1] == '/' && memchr(host, '.', end - host);

	if ((late && !npm_scope) || memchr(rest, '\\', length))
		return NULL;
	return xstrndup(host, end - host);
}

static void read_url(struct import *import, const char *where, const char *url, bool deny)
{
	bool secure = !strncasecmp(url, "https://", strlen("https://"));
	const char *scheme = secure ? "https://" : "http://";

	if (*url == '/' || *url == '.' || text_starts_with(url, "file:"))
		return;
	if (strncasecmp(url, scheme, strlen(scheme)) != 0) {
		import_drop(import, where, deny, "it is not an http:// or https:// URL");
		return;
	}

	AUTO_FREE char *authority = url_authority(url + strlen(scheme));
	__u16 port = secure ? 443 : 80;
	struct error ignored;
	struct host host;

	if (!authority || strchr(authority, '*') || *authority == '.' || *authority == '_' ||
	    host_parse(cut_port(authority, &port), &host, &ignored)) {
		import_drop(
			import, where, deny,
			"its host cannot be read; look for a variable, or a password that needs "
			"percent-encoding");
		return;
	}

	AUTO_FREE char *ports = xasprintf(":%u", port);

	add(import, deny ? "" : scheme, host.text, ports, &(struct dialect){ .deny = deny });
	free(host.text);
}

void import_url(struct import *import, const char *where, const char *url)
{
	read_url(import, where, url, false);
}

void import_deny_url(struct import *import, const char *where, const char *url)
{
	read_url(import, where, url, true);
}
