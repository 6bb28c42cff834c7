#include "policy/secret.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "policy/index.h"
#include "policy/name.h"
#include "policy/words.h"
#include "util/text.h"

#define MAX_HEADER_LENGTH 64
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

int secret_set_name(struct secret *secret, const char *name, struct error *error)
{
	if (!*name || isdigit((unsigned char)*name) || name[strspn(name, NAME_LETTERS)])
		return fail(
			error, EINVAL,
			"a secret is named as a variable is: by letters, digits and '_', with no "
			"digit first");
	if (strlen(name) >= SECRET_NAME_SIZE)
		return fail(error, EINVAL, "a secret's name is at most %d characters long",
		            SECRET_NAME_SIZE - 1);
	secret->name = xstrdup(name);
	return 0;
}

static int check_host(const struct rule *to, struct error *error)
{
	if (!rule_is_by_name(to))
		return fail(error, EINVAL,
		            "a secret goes to a name, which the server's certificate proves; an "
		            "address cannot have one");
	if (SERVICE_PROTO(to->ranges[0].first) != PROTO_TCP)
		return fail(error, EINVAL, "a secret is sent over TCP only; remove the protocol");
	if (!to->portless && to->range_count == 1 && to->ranges[0].first == to->ranges[0].last &&
	    rule_check(to, to->ranges[0].first) == CHECK_HTTP)
		return fail(
			error, EINVAL,
			"a secret is never sent in plain HTTP; name a port that has TLS, or none");
	if (to->host.kind == HOST_PATTERN && pattern_public_suffix(to->host.text))
		return fail(error, EINVAL,
		            "%s covers a public suffix, so strangers' sites would get the secret; "
		            "list its hosts",
		            to->host.text);
	return 0;
}

static int by_text(const void *one, const void *other)
{
	return strcmp(((const struct rule *)one)->text, ((const struct rule *)other)->text);
}

int secret_add_host(struct secret *secret, const char *text, struct error *error)
{
	AUTO(rule_clear) struct rule to = { 0 };

	if (rule_from_entry(&(struct entry){ .to = text }, &to, error))
		return fail(error, EINVAL,
		            "a secret's host is a name or a pattern with an optional port, such as "
		            "api.example.com or \"*.example.com:8443\"");
	if (check_host(&to, error))
		return -EINVAL;

	/* A URL implies a check, which means nothing here. */
	free(to.text);
	to.text = rule_destination(&to);
	to.check = CHECK_BY_PORT;
	for (size_t i = 0; i < secret->to_count; i++)
		if (!by_text(&secret->to[i], &to))
			return 0;
	if (secret->to_count == SECRET_MAX_HOSTS)
		return fail(error, EINVAL, "a secret has at most %d hosts; use a pattern",
		            SECRET_MAX_HOSTS);
	*APPEND(secret->to, secret->to_count) = to;
	to = (struct rule){ 0 };
	qsort(secret->to, secret->to_count, sizeof(to), by_text);
	return 0;
}

int secret_set_header(struct secret *secret, const char *header, struct error *error)
{
	/* clang-format off */
	static const char *const reserved[] = {
		"host", "content-length", "transfer-encoding", "connection", "proxy-connection",
		"keep-alive", "upgrade", "http2-settings", "te", "trailer", "expect",
		"proxy-authorization", "content-type", "content-encoding", "origin", "via",
		"max-forwards", "sec-websocket-key",
	};
	/* clang-format on */

	if (!word_is_token(header) || strlen(header) > MAX_HEADER_LENGTH)
		return fail(error, EINVAL,
		            "'header' is the name of a header, such as X-Auth-Token, with no colon "
		            "and at most %d characters",
		            MAX_HEADER_LENGTH);
	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
		if (!strcasecmp(header, reserved[i]))
			return fail(
				error, EINVAL,
				"%s says how a request travels, and cannot hold a secret; name the "
				"header that the server takes its key from",
				header);
	secret->header = xstrdup(header);
	for (char *at = secret->header; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return 0;
}

void secret_clear(struct secret *secret)
{
	for (size_t i = 0; i < secret->to_count; i++)
		rule_clear(&secret->to[i]);
	free(secret->to);
	free(secret->name);
	free(secret->file);
	free(secret->header);
	free(secret->origin);
	*secret = (struct secret){ 0 };
}

bool secret_host_matches(const struct rule *to, const char *name)
{
	if (to->host.kind == HOST_NAME)
		return !strcmp(to->host.text, name);
	return name_is_plain(name) && index_pattern_matches(to->host.text, name);
}

static json_t *hosts_to_json(const struct secret *secret)
{
	json_t *hosts = json_array();

	for (size_t i = 0; i < secret->to_count; i++)
		json_array_append_new(hosts, json_string(secret->to[i].text));
	return hosts;
}

char *secret_format(const struct secret *secret)
{
	AUTO_JSON json_t *hosts = hosts_to_json(secret);
	AUTO_FREE char *to = json_dumps(hosts, 0);

	return xasprintf("%s: {to: %s%s%s%s%s%s}", secret->name, to ?: "",
	                 secret->file ? ", file: " : "", secret->file ?: "",
	                 secret->header ? ", header: " : "", secret->header ?: "",
	                 secret->exclusive ? "" : ", exclusive: false");
}

json_t *secret_to_json(const struct secret *secret)
{
	return json_pack("{s:s, s:o, s:o*, s:s*, s:b, s:o*}", "name", secret->name, "to",
	                 hosts_to_json(secret), "file", text_json(secret->file), "header",
	                 secret->header, "exclusive", secret->exclusive, "origin",
	                 text_json(secret->origin));
}

int secret_from_json(json_t *json, struct secret *secret, struct error *error)
{
	const char *name, *file = NULL, *header = NULL, *origin = "";
	json_t *hosts, *host;
	int exclusive;
	size_t index;

	if (json_unpack(json, "{s:s, s:o, s?s, s?s, s:b, s?s !}", "name", &name, "to", &hosts,
	                "file", &file, "header", &header, "exclusive", &exclusive, "origin",
	                &origin) ||
	    !json_array_size(hosts) || (file && *file != '/'))
		return fail(error, EINVAL, "a secret is malformed");
	if (secret_set_name(secret, name, error) ||
	    (header && secret_set_header(secret, header, error)))
		return -EINVAL;
	json_array_foreach(hosts, index, host)
		if (secret_add_host(secret, json_string_value(host) ?: "", error))
			return -EINVAL;
	secret->file = file ? xstrdup(file) : NULL;
	secret->exclusive = exclusive;
	secret->origin = xstrdup(origin);
	return 0;
}
