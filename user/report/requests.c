#include "report/requests.h"

#include <string.h>

#include "events/fields.h"
#include "policy/routes.h"
#include "util/text.h"

#define MAX_METHOD_SIZE 32

/* The gateway cuts a long path short, so one that is longer than this may be incomplete. */
#define MAX_WHOLE_PATH 500
#define CUT_SEGMENT "--" /* stands for the rest of it. As long as the wildcard that replaces it */

/* This many paths that differ in one segment become one, with a `*` there. */
#define SIBLINGS 8

/* While a method has more items than this, the deepest folders become `**`. */
#define MAX_PER_METHOD 12

#define MAX_DEPTH 16 /* no deeper segment is folded by itself */
#define MAX_ENTRY_ITEMS_SIZE 2048

bool event_is_request(const json_t *event)
{
	return json_text(event, "method") && json_text(event, "path");
}

static bool has_git_item(const struct rule *rule, const char *word)
{
	for (size_t i = 0; i < rule->item_count; i++)
		if (text_starts_with(rule->items[i], word))
			return true;
	return false;
}

/* An event has no query, but the first request of a fetch or a push is told by one. The hint or the
 * allowing rule says which it was. */
static const char *git_query(const json_t *event)
{
	const char *entry = field_hinted_entry(event) ?: json_text(event, "rule");
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	if (!entry || !json_says(event, "method", "GET") ||
	    !text_ends_with(json_text(event, "path"), "/info/refs") ||
	    rule_parse(entry, false, &rule, &ignored))
		return "";
	if (has_git_item(&rule, "git-fetch"))
		return "?service=git-upload-pack";
	return has_git_item(&rule, "git-push") ? "?service=git-receive-pack" : "";
}

bool request_set_add(struct request_set *set, const json_t *event, size_t *room)
{
	const char *method = json_text(event, "method"), *path = json_text(event, "path");

	if (strlen(method) > MAX_METHOD_SIZE)
		return false;

	bool cut = strlen(path) > MAX_WHOLE_PATH;
	const char *slash = cut ? memrchr(path, '/', MAX_WHOLE_PATH) : NULL;
	AUTO_FREE char *target =
		cut ? xasprintf("%.*s/" CUT_SEGMENT, slash ? (int)(slash - path) : 0, path)
		    : xasprintf("%s%s", path, git_query(event));
	AUTO_FREE char *key = xasprintf("%s\n%s", method, target);
	__u64 hash = hash_bytes(key, strlen(key));
	struct seen_request *request = table_get(&set->by_text, &hash, sizeof(hash));

	if (!request) {
		if (!*room)
			return false;
		--*room;
		request = xalloc(sizeof(*request));
		request->method = xstrdup(method);
		request->target = TAKE(target);
		table_put(&set->by_text, &hash, sizeof(hash), request);
	}
	request->cut |= cut;
	request->denied |= !json_says(event, "verdict", "allow");
	return true;
}

static void request_free(void *value)
{
	struct seen_request *request = value;

	free(request->method);
	free(request->target);
	free(request);
}

void request_set_clear(struct request_set *set)
{
	table_clear(&set->by_text, request_free);
}

bool request_set_is_allowed(const struct request_set *set, const struct ruleset *ruleset,
                            const struct destination *to)
{
	size_t count;
	AUTO_FREE struct request_rule *rules = ruleset_request_rules(ruleset, to, &count);
	const struct seen_request *request;

	table_foreach(&set->by_text, request)
		if (!request_decide(rules, count, request->method, request->target, 0).allowed)
			return false;
	return true;
}

/* Lists of items */

void item_list_add(struct item_list *items, const char *text)
{
	size_t at = 0;

	while (at < items->count && strcmp(items->texts[at], text) < 0)
		at++;
	if (at < items->count && !strcmp(items->texts[at], text))
		return;
	APPEND(items->texts, items->count);
	memmove(&items->texts[at + 1], &items->texts[at], (items->count - 1 - at) * sizeof(char *));
	items->texts[at] = xstrdup(text);
}

void item_list_clear(struct item_list *items)
{
	for (size_t i = 0; i < items->count; i++)
		free(items->texts[i]);
	free(items->texts);
	*items = (struct item_list){ 0 };
}

json_t *item_list_entries(const struct item_list *items, const struct entry_parts *parts)
{
	json_t *entries = json_array();

	for (size_t first = 0, end; first < items->count; first = end) {
		size_t size = strlen(items->texts[first]);

		for (end = first + 1; end < items->count; end++)
			if ((size += strlen(items->texts[end])) > MAX_ENTRY_ITEMS_SIZE)
				break;

		AUTO_FREE char *entry = hint_http_entry(
			parts, (const char *const *)&items->texts[first], end - first);

		if (entry)
			json_array_append_new(entries, json_string(entry));
	}
	return entries;
}

/* Folding. It works on the text of the items of one method, in a table that maps each to itself. */

static void put_item(struct table *items, char *text)
{
	free(table_put(items, text, strlen(text), text));
}

/* The item with a wildcard for the segment at `depth`, or with `**` for all from there on. NULL if
 * its path is not that deep, or has `**` by then. */
static char *widen(const char *item, int depth, bool rest)
{
	const char *slash = strchr(item, '/');

	for (; slash && depth; depth--)
		slash = text_starts_with(slash, "/**") ? NULL : strchr(slash + 1, '/');
	if (!slash || (!rest && text_starts_with(slash, "/**")))
		return NULL;
	return xasprintf("%.*s/*%s", (int)(slash - item), item,
	                 rest ? "*" : strchrnul(slash + 1, '/'));
}

/* Replaces each family of SIBLINGS or more items that widen() makes equal. */
static void fold_at(struct table *items, int depth, bool rest)
{
	struct table sizes = { 0 }, folded = { 0 };
	char *item;

	table_foreach(items, item) {
		AUTO_FREE char *wide = widen(item, depth, rest);
		size_t *size = wide ? table_get(&sizes, wide, strlen(wide)) : NULL;

		if (wide && !size)
			table_put(&sizes, wide, strlen(wide), size = xalloc(sizeof(*size)));
		if (size)
			++*size;
	}
	table_foreach(items, item) {
		AUTO_FREE char *wide = widen(item, depth, rest);
		const size_t *size = wide ? table_get(&sizes, wide, strlen(wide)) : NULL;

		put_item(&folded, size && *size >= SIBLINGS ? TAKE(wide) : xstrdup(item));
	}
	table_clear(&sizes, free);
	table_clear(items, free);
	*items = folded;
}

static void fold(struct table *items)
{
	for (int depth = MAX_DEPTH; depth >= 0 && items->count >= SIBLINGS; depth--)
		fold_at(items, depth, false);
	for (int depth = MAX_DEPTH; depth >= 0 && items->count > MAX_PER_METHOD; depth--)
		fold_at(items, depth, true);
}

/* The requests that have one word for their method, with the narrowest item for each. */
struct family {
	struct member {
		const struct seen_request *request;
		char *item;
	} *members;
	size_t count;
};

static bool item_allows(const char *item, const struct seen_request *request)
{
	struct request_rule rule = { .item = item, .text = item, .until = FOREVER };

	return request_decide(&rule, 1, request->method, request->target, 0).allowed;
}

/* Items with `**` come first, then those with `*`. */
static int widest_first(const void *one, const void *other)
{
	const char *a = *(char *const *)one, *b = *(char *const *)other;
	int order = !strstr(a, "**") - !strstr(b, "**") ?: !strchr(a, '*') - !strchr(b, '*');

	return order ?: (int)strlen(a) - (int)strlen(b) ?: strcmp(a, b);
}

/* The matcher has the last word: each request takes the widest item that allows it, or else its
 * own. So no item is idle, and no request is missed. */
static void add_family(const struct family *family, struct item_list *items)
{
	struct table candidates = { 0 };
	AUTO_FREE char **sorted = xalloc(family->count * sizeof(*sorted));
	size_t count = 0;
	char *text;

	for (size_t i = 0; i < family->count; i++)
		put_item(&candidates, xstrdup(family->members[i].item));
	fold(&candidates);
	table_foreach(&candidates, text)
		sorted[count++] = text;
	qsort(sorted, count, sizeof(*sorted), widest_first);
	for (size_t i = 0; i < family->count; i++) {
		const struct member *member = &family->members[i];
		size_t at = 0;

		while (at < count && !item_allows(sorted[at], member->request))
			at++;
		text = at < count ? sorted[at] : member->item;
		items->folded |= strchr(text, '*') != NULL;
		item_list_add(items, text);
	}
	table_clear(&candidates, free);
}

static void family_free(void *value)
{
	struct family *family = value;

	for (size_t i = 0; i < family->count; i++)
		free(family->members[i].item);
	free(family->members);
	free(family);
}

void request_set_fold(const struct request_set *set, request_filter *wanted, void *context,
                      struct item_list *items)
{
	const struct seen_request *request;
	struct table families = { 0 };
	struct family *family;

	table_foreach(&set->by_text, request) {
		char *item = !wanted || wanted(request, context)
		                     ? request_item_for(request->method, request->target)
		                     : NULL;

		if (!item)
			continue;
		if (request->cut)
			memcpy(item + strlen(item) - strlen(CUT_SEGMENT), "**", sizeof("**"));
		family = table_get(&families, item, strcspn(item, " "));
		if (!family)
			table_put(&families, item, strcspn(item, " "),
			          family = xalloc(sizeof(*family)));
		*APPEND(family->members, family->count) = (struct member){ request, item };
	}
	table_foreach(&families, family)
		add_family(family, items);
	table_clear(&families, family_free);
}
