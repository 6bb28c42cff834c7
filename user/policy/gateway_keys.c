/* The keys `secrets` and `proxy`, in a document and in a source, and how they merge. */
#include <string.h>

#include "policy/loader.h"
#include "policy/proxy.h"
#include "policy/secret.h"
#include "util/text.h"

/* A word this long with no dot is more likely an API key than a host. */
#define MAX_FLAG_LABEL 19

static int locate(struct loader *loader, const struct location *location)
{
	return error_code(location_prefix_error(location, loader->error));
}

static struct secret *find_secret(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->secret_count; i++)
		if (!strcmp(policy->secrets[i].name, name))
			return &policy->secrets[i];
	return NULL;
}

/* Takes ownership of the secret, unless the policy has it already. */
static int add_secret(struct loader *loader, struct secret *secret, const struct location *location)
{
	struct policy *policy = loader->policy;
	const struct secret *earlier = find_secret(policy, secret->name);

	if (earlier) {
		AUTO_FREE char *one = secret_format(earlier), *other = secret_format(secret);

		if (strcmp(one, other) != 0)
			return fail_at(loader->error, location,
			               "the secret %s contradicts %s; remove one of them",
			               secret->name, earlier->origin);
		return 0;
	}
	if (policy->secret_count == POLICY_MAX_SECRETS)
		return fail_at(loader->error, location, "the policy has more than %d secrets",
		               POLICY_MAX_SECRETS);
	secret->origin = location_format(location);
	*APPEND(policy->secrets, policy->secret_count) = *secret;
	*secret = (struct secret){ 0 };
	return 0;
}

static int read_hosts(struct loader *loader, const struct node *list, struct secret *secret)
{
	for (size_t i = 0; i < node_item_count(list); i++) {
		const struct node *item = node_item(list, i);

		if (loader_count_entry(loader, &item->location))
			return -EINVAL;
		if (secret_add_host(secret, item->text ?: "", loader->error))
			return locate(loader, &item->location);
	}
	return 0;
}

static int read_secret(const struct document *document, const struct node *key,
                       const struct node *map)
{
	static const char *const keys[] = { "to", "file", "header", "exclusive", NULL };
	const struct node *values[ARRAY_SIZE(keys)] = { 0 };
	AUTO(secret_clear) struct secret secret = { 0 };
	struct loader *loader = document->loader;
	enum choice exclusive = CHOICE_YES;

	if (secret_set_name(&secret, key->text ?: "", loader->error))
		return locate(loader, &key->location);
	if (map->kind == NODE_MAP && node_fields(map, keys, values, loader->error))
		return -EINVAL;

	const struct node *to = values[0], *file = values[1], *header = values[2];

	if (!to || !node_item_count(to))
		return fail_at(
			loader->error, &(to ?: map)->location,
			"a secret needs its hosts, as in %s: {to: api.example.com}; its value "
			"comes from that variable or from a 'file', never from the policy",
			secret.name);
	if (read_hosts(loader, to, &secret) ||
	    (file && document_path(document, file, "file", &secret.file)) ||
	    read_choice(values[3], "exclusive", &exclusive, loader->error))
		return -EINVAL;
	if (header && secret_set_header(&secret, header->text ?: "", loader->error))
		return locate(loader, &header->location);
	secret.exclusive = exclusive == CHOICE_YES;
	return add_secret(loader, &secret, &key->location);
}

int document_read_secrets(const struct document *document, const struct node *map)
{
	if (map->kind != NODE_MAP)
		return fail_at(document->loader->error, &map->location,
		               "'secrets' holds a key for each variable, as in "
		               "secrets: {API_KEY: {to: api.example.com}}");
	for (size_t i = 0; i + 1 < map->count; i += 2)
		if (read_secret(document, map->items[i], map->items[i + 1]))
			return -EINVAL;
	return 0;
}

int loader_add_secret(struct loader *loader, const char *text)
{
	static const struct location flag = { .file = "--secret" };
	AUTO(secret_clear) struct secret secret = { .exclusive = true };
	AUTO_FREE char *name = xstrdup(text);
	char *host = name;

	strsep(&host, "=");
	if (!host || (!strchr(host, '.') && strlen(host) > MAX_FLAG_LABEL))
		return fail_at(
			loader->error, &flag,
			"write NAME=HOST, as in API_KEY=api.example.com; the value comes from "
			"the variable NAME");

	struct secret *earlier = find_secret(loader->policy, name);

	if (secret_set_name(&secret, name, loader->error) ||
	    secret_add_host(earlier ?: &secret, host, loader->error))
		return locate(loader, &flag);
	return earlier ? 0 : add_secret(loader, &secret, &flag);
}

/* Takes ownership of the proxy, and closes it to the sandbox. */
static int set_proxy(struct loader *loader, struct proxy *proxy, const struct location *location)
{
	AUTO_FREE char *endpoint = proxy_endpoint(proxy);

	proxy->origin = location_format(location);
	loader->policy->proxy = proxy;
	return loader_add_text(loader, endpoint, true, location);
}

/* NULL stands for `proxy: none`. */
static bool same_proxy(const struct proxy *one, const struct proxy *other)
{
	if (!one || !other)
		return one == other;

	AUTO_FREE char *first = proxy_format(one), *second = proxy_format(other);

	return !strcmp(first, second);
}

static int read_proxy(const struct document *document, const struct node *value,
                      struct proxy **proxy)
{
	static const char *const keys[] = { "url", "auth_file", NULL };
	const struct node *values[ARRAY_SIZE(keys)] = { value->text ? value : NULL };
	struct loader *loader = document->loader;

	if (value->text && !strcasecmp(value->text, "none"))
		return 0;
	if (value->kind == NODE_MAP && node_fields(value, keys, values, loader->error))
		return -EINVAL;
	if (!values[0] || !values[0]->text || !*values[0]->text)
		return fail_at(loader->error, &value->location,
		               "'proxy' is http://HOST:PORT, {url: URL, auth_file: PATH} or none");
	if (proxy_parse(values[0]->text, proxy, loader->error))
		return locate(loader, &values[0]->location);
	return values[1] ? document_path(document, values[1], "auth_file", &(*proxy)->auth_file)
	                 : 0;
}

int document_read_proxy(const struct document *document, const struct node *value)
{
	AUTO(proxy_release) struct proxy *proxy = NULL;
	struct loader *loader = document->loader;

	if (read_proxy(document, value, &proxy))
		return -EINVAL;
	if (loader->proxy_origin && !same_proxy(proxy, loader->policy->proxy))
		return fail_at(loader->error, &value->location,
		               "'proxy' contradicts %s; remove one of them", loader->proxy_origin);
	if (loader->proxy_origin)
		return 0;
	loader->proxy_origin = location_format(&value->location);
	return proxy ? set_proxy(loader, TAKE(proxy), &value->location) : 0;
}

int loader_add_default_proxy(struct loader *loader, const json_t *json)
{
	static const struct location flag = { .file = "daemon --proxy" };
	const char *auth_file = json_text(json, "auth_file");
	struct proxy *proxy;

	if (!json || loader->proxy_origin)
		return 0;
	if (auth_file && *auth_file != '/')
		return fail_at(loader->error, &flag, "the proxy's 'auth_file' is an absolute path");
	if (proxy_parse(json_text(json, "url") ?: "", &proxy, loader->error))
		return locate(loader, &flag);
	proxy->auth_file = auth_file ? xstrdup(auth_file) : NULL;
	proxy->is_default = true;
	return set_proxy(loader, proxy, &flag);
}
