/* One document: which format it is in, its settings, and how they merge with those of others. */
#include <string.h>

#include "policy/loader.h"
#include "policy/trusted.h"
#include "util/text.h"
#include "util/units.h"

#define MAX_UPSTREAMS 16
#define KEY_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-\"'"

typedef int setting_reader(const struct document *document, const struct node *value);

static int read_version(const struct document *document, const struct node *value)
{
	if (value->text && !strcmp(value->text, "1"))
		return 0;
	return fail_at(document->loader->error, &value->location,
	               "this Postern reads only 'version: 1'; correct it, or upgrade");
}

static int read_mode(const struct document *document, const struct node *value)
{
	static const char *const modes[] = { "enforce", "audit", "ask", NULL };
	struct loader *loader = document->loader;
	int index = node_choose(value, "mode", modes, loader->error);

	if (index < 0)
		return index;

	const char *mode = modes[index];

	if (document->depth && index)
		return fail_at(loader->error, &value->location,
		               "a used file cannot switch to %1$s mode; set the mode in the file "
		               "that uses it, or pass --%1$s",
		               mode);
	if (document->depth)
		return 0;
	if (loader->mode_origin && strcmp(policy_mode(loader->policy), mode) != 0)
		return fail_at(loader->error, &value->location,
		               "'mode: %s' contradicts %s; remove one of them", mode,
		               loader->mode_origin);
	if (!loader->mode_origin)
		loader->mode_origin = location_format(&value->location);
	loader->policy->audit = !strcmp(mode, "audit");
	loader->policy->ask = !strcmp(mode, "ask");
	return 0;
}

static int read_use(const struct document *document, const struct node *value)
{
	for (size_t i = 0; i < node_item_count(value); i++) {
		const struct node *item = node_item(value, i);

		if (!item->text || !*item->text)
			return fail_at(
				document->loader->error, &item->location,
				"'use' lists presets and files, as in [github, ./base.yaml]");
		if (document_use(document, item->text, &item->location))
			return -EINVAL;
	}
	return 0;
}

static int read_allow(const struct document *document, const struct node *value)
{
	return loader_add_list(document->loader, value, false);
}

static int read_deny(const struct document *document, const struct node *value)
{
	return loader_add_list(document->loader, value, true);
}

static int read_max_sent(const struct document *document, const struct node *value)
{
	struct policy *policy = document->loader->policy;
	__u64 size;

	if (!value->text || !size_parse(value->text, &size))
		return fail_at(document->loader->error, &value->location,
		               "'max_sent' is a size, such as 100MiB, 1GB or 4096");
	if (size < policy->max_sent)
		policy->max_sent = size;
	return 0;
}

static int read_inbound(const struct document *document, const struct node *value)
{
	static const char *const words[] = { "allow", "deny", NULL };
	int deny = node_choose(value, "inbound", words, document->loader->error);

	if (deny < 0)
		return deny;
	document->loader->policy->no_inbound |= deny;
	return 0;
}

static int read_upstreams(struct loader *loader, const struct node *list)
{
	struct policy *policy = loader->policy;
	struct upstream upstreams[MAX_UPSTREAMS];
	size_t count = node_item_count(list);
	bool same = count == policy->upstream_count;

	if (!count || count > MAX_UPSTREAMS)
		return fail_at(loader->error, &list->location,
		               "'upstream' lists from 1 to %d resolvers", MAX_UPSTREAMS);
	for (size_t i = 0; i < count; i++) {
		const struct node *item = node_item(list, i);

		if (!item->text || !upstream_parse(item->text, &upstreams[i]))
			return fail_at(
				loader->error, &item->location,
				"a resolver is ADDRESS or ADDRESS:PORT, such as 192.0.2.53 or "
				"\"[2001:db8::53]:5353\"");
		same = same && upstreams[i].port == policy->upstreams[i].port &&
		       !memcmp(upstreams[i].address.bytes, policy->upstreams[i].address.bytes,
		               sizeof(struct address));
	}
	if (loader->upstream_origin)
		return same ? 0
		            : fail_at(loader->error, &list->location,
		                      "'upstream' contradicts %s; remove one of them",
		                      loader->upstream_origin);
	loader->upstream_origin = location_format(&list->location);
	policy->upstreams = xmemdup(upstreams, count * sizeof(*upstreams));
	policy->upstream_count = count;
	return 0;
}

static int read_trusted_ranges(struct loader *loader, const struct node *list)
{
	for (size_t i = 0; i < node_item_count(list); i++) {
		const struct node *item = node_item(list, i);

		if (!item->text || !*item->text)
			return fail_at(loader->error, &item->location,
			               "'trusted_ranges' lists prefixes, as in [198.18.0.0/15]");
		if (loader->until)
			return fail_at(
				loader->error, &item->location,
				"'trusted_ranges' would outlast 'expires'; move it to a policy "
				"that does not expire, or give the entries 'private: true'");
		if (trusted_add(loader->policy, item->text, loader->error))
			return error_code(location_prefix_error(&item->location, loader->error));
	}
	return 0;
}

static int read_dns(const struct document *document, const struct node *value)
{
	static const char *const keys[] = { "upstream", "trusted_ranges", NULL };
	struct loader *loader = document->loader;
	const struct node *values[2] = { 0 };

	if (value->kind != NODE_MAP)
		return fail_at(loader->error, &value->location,
		               "'dns' holds keys, as in dns: {upstream: [192.0.2.53]}");
	if (node_fields(value, keys, values, loader->error) ||
	    (values[0] && read_upstreams(loader, values[0])))
		return -EINVAL;
	return values[1] ? read_trusted_ranges(loader, values[1]) : 0;
}

static int read_settings(const struct document *document, const struct node *map)
{
	static const char *const keys[] = { "version", "mode",     "allow",   "deny",
		                            "use",     "max_sent", "inbound", "dns",
		                            "secrets", "proxy",    NULL };
	static setting_reader *const readers[] = {
		read_version,       read_mode, read_allow,
		read_deny,          read_use,  read_max_sent,
		read_inbound,       read_dns,  document_read_secrets,
		document_read_proxy
	};
	const struct node *values[ARRAY_SIZE(readers)] = { 0 };

	_Static_assert(ARRAY_SIZE(keys) == ARRAY_SIZE(readers) + 1, "a reader for each key");
	if (node_fields(map, keys, values, document->loader->error))
		return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		if (values[i] && readers[i](document, values[i]))
			return -EINVAL;
	return 0;
}

static bool starts_with_key(const char *text)
{
	const char *colon = text + strspn(text, KEY_LETTERS);

	colon += strspn(colon, " \t");
	return colon > text && *colon == ':' && strchr(" \t\n[{\"", colon[1]);
}

/* Whether the line starts as YAML does. No entry of a plain list starts so, except one with
 * options. */
static bool is_yaml_line(const char *line)
{
	if (*line == '{') {
		line += 1 + strspn(line + 1, " \"'");
		return !text_starts_with(line, "to:") && !text_starts_with(line, "to\"");
	}
	return starts_with_key(line) || text_starts_with(line, "---") ||
	       (*line == '-' && strchr(" \t\n", line[1])) ||
	       (*line == '[' && strchr(" \n\"']", line[1]));
}

enum format {
	FORMAT_EMPTY,
	FORMAT_LIST,
	FORMAT_YAML
};

static enum format detect_format(const char *text)
{
	enum format format = FORMAT_EMPTY;

	for (; *(text += strspn(text, " \t\n")); text = strchrnul(text, '\n')) {
		if (*text == '#')
			continue;
		/* Further down, only a key counts, so that a stray line gets its own error. */
		if (format == FORMAT_EMPTY ? is_yaml_line(text) : starts_with_key(text))
			return FORMAT_YAML;
		format = FORMAT_LIST;
	}
	return format;
}

bool document_is_yaml(const char *text)
{
	return detect_format(text) == FORMAT_YAML;
}

int document_read(const struct document *document, char *text, size_t size)
{
	struct loader *loader = document->loader;
	AUTO(tree_clear) struct tree tree = { 0 };

	if (encoding_clean(document->name, text, size, loader->error))
		return -EINVAL;

	enum format format = detect_format(text);

	if (format == FORMAT_LIST)
		return loader_add_lines(loader, document->name, text);
	if (format == FORMAT_YAML && tree_parse(document->name, text, &tree, loader->error))
		return -EINVAL;
	if (!tree.root || (!tree.root->count && !tree.root->bytes)) {
		struct location start = { document->name, 1, 1 };

		return fail_at(loader->error, &start,
		               "the policy is empty; to allow nothing, write 'allow: []'");
	}
	if (tree.root->kind == NODE_SCALAR)
		return fail_at(loader->error, &tree.root->location,
		               "expected a key such as 'allow:', with a space after its colon");
	if (tree.root->kind == NODE_LIST)
		return loader_add_list(loader, tree.root, false);
	return read_settings(document, tree.root);
}
