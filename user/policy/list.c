/* Lists of entries: in YAML, in a block of words, and one to a line. */
#include <string.h>

#include "policy/loader.h"
#include "policy/request.h"

#define BLANKS " \t"

enum {
	KEY_TO,
	KEY_PRIVATE,
	KEY_CHECK,
	KEY_QUIET,
	KEY_HTTP,
	KEY_COUNT
};
static const char *const keys[] = { "to", "private", "check", "quiet", "http", NULL };

int read_choice(const struct node *node, const char *key, enum choice *choice, struct error *error)
{
	static const char *const words[] = { "false", "true", "no", "yes", NULL };
	int index = node ? node_choose(node, key, words, error) : 0;

	if (node && index >= 0)
		*choice = index % 2 ? CHOICE_YES : CHOICE_NO;
	return index < 0 ? index : 0;
}

/* "- example.com: 22" and "- 2001:db8::" are maps to YAML. */
static int refuse_accidental_map(const struct node *map, struct error *error)
{
	if (map->count && map->items[0]->kind == NODE_LIST)
		return fail_at(error, &map->location,
		               "YAML reads brackets as a list; put an IPv6 address in quotes");
	if (map->count != 2 || !map->items[0]->text || !map->items[1]->text)
		return 0;

	const char *key = map->items[0]->text, *value = map->items[1]->text;

	if (!strpbrk(key, ".:") && !strspn(value, "0123456789"))
		return 0;
	for (size_t i = 0; keys[i]; i++)
		if (!strcmp(key, keys[i]))
			return 0;
	return fail_at(error, &map->location,
	               "YAML reads a colon before a space as a key; write \"%.100s%s%.100s\"", key,
	               *value || strchr(key, ':') ? ":" : "", value);
}

/* To YAML, [GET,POST /api] is two items, of which the first has every path. */
static bool was_split_at_comma(const struct node *before, const struct node *item)
{
	return before->plain && item->plain && !strchr(before->text, '/') &&
	       strchr(item->text, '/') && before->location.line == item->location.line &&
	       before->location.column + strlen(before->text) + 1 == item->location.column;
}

/* Checks each item here, where its position is known. The caller frees the array of texts. */
static int read_items(const struct node *list, const char ***items, size_t *count,
                      struct error *error)
{
	if (!node_item_count(list) || (list->text && !*list->text))
		return fail_at(error, &list->location,
		               "'http' has no items; list some, as in [read, \"POST /api/**\"], or "
		               "remove the entry");
	for (size_t i = 0; i < node_item_count(list); i++) {
		const struct node *item = node_item(list, i), *before = node_item(list, i - !!i);
		AUTO_FREE char *canonical = NULL;

		if (!item->text)
			return fail_at(
				error, &item->location,
				"an item of 'http' is METHODS [PATH], as in \"GET /api/**\"");
		if (request_item_parse(item->text, &canonical, error))
			return error_code(location_prefix_error(&item->location, error));
		if (was_split_at_comma(before, item))
			return fail_at(
				error, &before->location,
				"YAML ends an item at a comma, so %s would have every path; put "
				"the methods and their path in quotes",
				before->text);
		*APPEND(*items, *count) = item->text;
	}
	return 0;
}

static int read_options(const struct node *map, struct entry *entry, const char ***items,
                        struct error *error)
{
	const struct node *values[KEY_COUNT] = { 0 };

	if (refuse_accidental_map(map, error) || node_fields(map, keys, values, error) ||
	    read_choice(values[KEY_PRIVATE], "private", &entry->private, error) ||
	    read_choice(values[KEY_QUIET], "quiet", &entry->quiet, error))
		return -EINVAL;
	if (!values[KEY_TO] || !values[KEY_TO]->text)
		return fail_at(error, &map->location,
		               "an entry with options needs one 'to', as in "
		               "{to: \"db.example.com:5432\", private: true}");
	entry->to = values[KEY_TO]->text;
	if (values[KEY_CHECK])
		entry->check = values[KEY_CHECK]->text ?: "";
	if (values[KEY_HTTP] && read_items(values[KEY_HTTP], items, &entry->item_count, error))
		return -EINVAL;
	entry->items = *items;
	return 0;
}

static int rule_from_node(const struct node *node, bool deny, struct rule *rule,
                          struct error *error)
{
	struct entry entry = { .to = node->text, .deny = deny };
	AUTO_FREE const char **items = NULL;

	if (node->kind == NODE_LIST)
		return fail_at(error, &node->location,
		               "a list cannot hold a list; put an IPv6 address in quotes");
	if (node->kind == NODE_MAP && read_options(node, &entry, &items, error))
		return -EINVAL;
	if (rule_from_entry(&entry, rule, error))
		return error_code(location_prefix_error(&node->location, error));
	return 0;
}

int rule_parse(const char *text, bool deny, struct rule *rule, struct error *error)
{
	AUTO(tree_clear) struct tree tree = { 0 };

	*rule = (struct rule){ 0 };
	if (text[strspn(text, BLANKS)] != '{')
		return rule_from_entry(&(struct entry){ .to = text, .deny = deny }, rule, error);
	if (tree_parse(NULL, text, &tree, error))
		return -EINVAL;
	return rule_from_node(tree.root, deny, rule, error);
}

int loader_count_entry(struct loader *loader, const struct location *location)
{
	if (++loader->entries <= POLICY_MAX_ENTRIES)
		return 0;
	return fail_at(loader->error, location, "the policy has more than %d entries",
	               POLICY_MAX_ENTRIES);
}

static int count_pattern(struct loader *loader, const struct host *host,
                         const struct location *location)
{
	if (host->kind != HOST_PATTERN || !strchr(host->text, '*'))
		return 0;
	index_slot(&loader->patterns, host->text);
	if (index_cost(&loader->patterns) <= POLICY_MAX_WILDCARDS)
		return 0;
	return fail_at(
		loader->error, location,
		"with %s, one name would have to be compared with more than %d wildcards; use "
		"fewer and wider patterns, or start each with text of its own",
		host->text, POLICY_MAX_WILDCARDS);
}

/* Takes ownership of the rule, unless the policy has it already. */
static int add_rule(struct loader *loader, struct rule *rule, const struct location *location)
{
	__u64 until = rule->deny ? 0 : loader->until;
	AUTO_FREE char *key = xasprintf("%llx%c%s", until, rule->deny ? '-' : '+', rule->text);
	struct policy *policy = loader->policy;

	rule->expires = until;
	rule->until = until ?: rule->until;
	if (count_pattern(loader, &rule->host, location))
		return -EINVAL;
	loader->item_bytes += rule_item_bytes(rule);
	if (loader->item_bytes > POLICY_MAX_ITEM_BYTES)
		return fail_at(loader->error, location,
		               "the policy's 'http' items are larger than %d KiB in all; use wider "
		               "paths",
		               POLICY_MAX_ITEM_BYTES >> 10);
	if (!table_put(&loader->rules, key, strlen(key), loader)) {
		rule->origin = location_format(location);
		*APPEND(policy->rules, policy->rule_count) = *rule;
		*rule = (struct rule){ 0 };
	}
	return loader_count_entry(loader, location);
}

int loader_add_text(struct loader *loader, const char *text, bool deny,
                    const struct location *location)
{
	AUTO(rule_clear) struct rule rule = { 0 };

	if (rule_parse(text, deny, &rule, loader->error))
		return error_code(location_prefix_error(location, loader->error));
	return add_rule(loader, &rule, location);
}

static void cut_comment(char *line)
{
	for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
		if (mark == line || strchr(BLANKS, mark[-1])) {
			*mark = '\0';
			return;
		}
	}
}

int loader_add_lines(struct loader *loader, const char *file, char *text)
{
	struct location location = { file, 1, 1 };

	for (char *line; (line = strsep(&text, "\n")); location.line++) {
		size_t indent = strspn(line, BLANKS);

		cut_comment(line);
		location.column = indent + 1;
		if (line[indent] && loader_add_text(loader, line + indent, false, &location))
			return -EINVAL;
	}
	return 0;
}

/* Only in a block do the lines and columns of the text match those of the file. */
static int add_words(struct loader *loader, const struct node *node, bool deny)
{
	AUTO_FREE char *copy = xstrdup(node->block ?: node->text);
	struct location location = node->location;
	size_t before = loader->entries;

	for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
		cut_comment(line);
		location.line += node->block != NULL;
		for (char *words = line, *word; (word = strsep(&words, BLANKS));) {
			if (node->block)
				location.column = word - line + 1;
			if (*word && loader_add_text(loader, word, deny, &location))
				return -EINVAL;
		}
	}
	/* A file that was truncated may end with an empty list, so that is an error. */
	if (loader->entries == before)
		return fail_at(loader->error, &node->location,
		               "'%1$s' has no entries; if you mean that, write '%1$s: []'",
		               deny ? "deny" : "allow");
	return 0;
}

int loader_add_list(struct loader *loader, const struct node *list, bool deny)
{
	if (list->kind == NODE_SCALAR)
		return add_words(loader, list, deny);
	if (list->kind == NODE_MAP)
		return fail_at(loader->error, &list->location,
		               "'%s' is a list; start each entry with '- '",
		               deny ? "deny" : "allow");
	for (size_t i = 0; i < list->count; i++) {
		AUTO(rule_clear) struct rule rule = { 0 };

		if (rule_from_node(list->items[i], deny, &rule, loader->error) ||
		    add_rule(loader, &rule, &list->items[i]->location))
			return -EINVAL;
	}
	return 0;
}
