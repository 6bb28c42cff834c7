/* libyaml cannot write a document back with its comments. So this proposes insertions by where the
 * nodes start, and loads each result to see whether it means what it should. */
#include "policy/edit.h"

#include <string.h>
#include <unistr.h>

#include "policy/diff.h"
#include "policy/loader.h"
#include "policy/yaml_writer.h"
#include "util/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A list's last item may go on for this many lines. */
#define MAX_ITEM_LINES 64

struct editor {
	const char *path, *text;
	const char *newline; /* as the file has it */
	const struct rule *rule;
	const char *quoted; /* the rule as a YAML value */
	const struct policy *before;
	struct insertion *found;
};

char *edit_apply(const char *text, const struct insertion *insertion)
{
	return xasprintf("%.*s%s%s", (int)insertion->offset, text, insertion->text,
	                 text + insertion->offset);
}

static bool has_rule(const struct policy *policy, const struct rule *rule)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (!policy->rules[i].deny && !strcmp(policy->rules[i].text, rule->text))
			return true;
	return false;
}

/* Takes over `added`. Returns whether inserting it there adds the rule and changes nothing else. */
static bool propose(const struct editor *editor, const char *at, char *added)
{
	AUTO_FREE char *owned = added;
	struct insertion insertion = { at - editor->text, owned };
	AUTO_FREE char *edited = edit_apply(editor->text, &insertion);
	AUTO(policy_release) struct policy *after = NULL;
	struct error ignored;

	if (policy_load_text(editor->path, edited, strlen(edited), &after, &ignored))
		return false;

	AUTO_JSON json_t *difference = policy_difference(editor->before, after);

	if (!has_rule(after, editor->rule) ||
	    json_integer_value(json_object_get(difference, "added_count")) != 1 ||
	    json_integer_value(json_object_get(difference, "removed_count")))
		return false;
	*editor->found = (struct insertion){ insertion.offset, TAKE(owned) };
	return true;
}

static const char *next_line(const char *at)
{
	at += strcspn(at, "\r\n");
	return at + (text_starts_with(at, "\r\n") ? 2 : *at != '\0');
}

static const char *skip_marks(const char *at)
{
	while (text_starts_with(at, BYTE_ORDER_MARK))
		at += strlen(BYTE_ORDER_MARK);
	return at;
}

static const char *line_of(const struct editor *editor, const struct node *node)
{
	const char *at = editor->text;

	for (unsigned line = 1; line < node->location.line; line++)
		at = next_line(at);
	return skip_marks(at);
}

/* Columns count characters. */
static const char *start_of(const struct editor *editor, const struct node *node)
{
	const char *at = line_of(editor, node);

	for (unsigned column = 1; *at && column < node->location.column; column++)
		at = skip_marks(at + u8_strmblen((const uint8_t *)at));
	return at;
}

/* Proposes a whole line, at the start of a line or at the end of a file that lacks its newline. */
static bool propose_line(const struct editor *editor, const char *at, int indent, const char *lead,
                         const char *value)
{
	bool unended = !*at && at > editor->text && !strchr("\r\n", at[-1]);

	return propose(editor, at,
	               xasprintf("%s%*s%s%s%s", unended ? editor->newline : "", indent, "", lead,
	                         value, editor->newline));
}

/* After the last item, and before any comment that follows it. */
static bool add_to_block_list(const struct editor *editor, const struct node *list)
{
	const char *first = line_of(editor, list->items[0]);
	const char *at = line_of(editor, list->items[list->count - 1]);
	int indent = (int)strspn(first, " ");

	if (first[indent] != '-')
		indent = (int)list->location.column - 1;
	for (int lines = 0; *at && lines < MAX_ITEM_LINES; lines++) {
		at = next_line(at);
		if (propose_line(editor, at, indent, "- ", editor->quoted))
			return true;
	}
	return false;
}

/* Before the first item of [...] or {...}, since only the start of a node is known. */
static bool add_to_flow(const struct editor *editor, const struct node *node, const char *value)
{
	const char *open = strpbrk(start_of(editor, node), "[{");

	if (!node->count)
		return open && propose(editor, open + 1, xstrdup(value));

	const char *line = line_of(editor, node->items[0]), *at = start_of(editor, node->items[0]);
	AUTO_FREE char *item = xasprintf("%s,", value);

	if (line + strspn(line, " \t") == at)
		return propose_line(editor, line, (int)(at - line), "", item);
	return propose(editor, at, xasprintf("%s ", item));
}

/* A flow list gets JSON's quotes, since the file may be JSON. */
static char *flow_value(const struct editor *editor)
{
	return *editor->rule->text == '{' ? xstrdup(editor->quoted)
	                                  : xasprintf("\"%s\"", editor->rule->text);
}

static bool add_to_list(const struct editor *editor, const struct node *list)
{
	AUTO_FREE char *value = flow_value(editor);

	if (list->count && *start_of(editor, list) != '[' && add_to_block_list(editor, list))
		return true;
	return add_to_flow(editor, list, value);
}

/* `allow` may be one string of words, or a block of them. */
static bool add_to_words(const struct editor *editor, const struct node *words)
{
	const char *at = start_of(editor, words), *line = next_line(at);

	if (!words->block)
		return propose(editor, at + !words->plain, xasprintf("%s ", editor->rule->text));
	while (*line && strchr("\r\n", line[strspn(line, " ")]))
		line = next_line(line);
	return propose_line(editor, line, (int)strspn(line, " "), "", editor->rule->text);
}

static bool add_key(const struct editor *editor, const struct node *map)
{
	int indent = (int)map->location.column - 1;
	AUTO_FREE char *value = flow_value(editor), *pair = xasprintf("\"allow\": [%s]", value);
	AUTO_FREE char *lead = xasprintf("allow:%s%*s  - ", editor->newline, indent, "");

	if (*start_of(editor, map) == '{')
		return add_to_flow(editor, map, pair);
	/* The end of the file may be past the end of its document. */
	return propose_line(editor, strchr(editor->text, '\0'), indent, lead, editor->quoted) ||
	       propose_line(editor, line_of(editor, map), indent, lead, editor->quoted);
}

static bool add_to_yaml(const struct editor *editor, const struct node *root)
{
	if (root->kind == NODE_LIST)
		return add_to_list(editor, root);
	for (size_t i = 0; root->kind == NODE_MAP && i + 1 < root->count; i += 2) {
		const struct node *key = root->items[i], *value = root->items[i + 1];

		if (key->text && !strcmp(key->text, "allow"))
			return value->kind == NODE_LIST ? add_to_list(editor, value)
			                                : add_to_words(editor, value);
	}
	return root->kind == NODE_MAP && add_key(editor, root);
}

static const char *newline_of(const char *text)
{
	const char *end = text + strcspn(text, "\r\n");

	return text_starts_with(end, "\r\n") ? "\r\n" : *end == '\r' ? "\r" : "\n";
}

int edit_add_rule(const char *path, const char *text, const struct rule *rule,
                  struct insertion *insertion, struct error *error)
{
	AUTO(policy_release) struct policy *before = NULL;
	AUTO(tree_clear) struct tree tree = { 0 };
	AUTO_FREE char *clean = xstrdup(text), *quoted = yaml_rule(rule->text);
	struct error ignored;

	*insertion = (struct insertion){ 0 };
	if (policy_load_text(path, text, strlen(text), &before, error) ||
	    encoding_clean(path, clean, strlen(clean), error))
		return -EINVAL;

	struct editor editor = { path, text, newline_of(text), rule, quoted, before, insertion };

	if (has_rule(before, rule))
		return 0;
	if (document_is_yaml(clean) ? !tree_parse(path, clean, &tree, &ignored) && tree.root &&
	                                      add_to_yaml(&editor, tree.root)
	                            : propose_line(&editor, strchr(text, '\0'), 0, "", rule->text))
		return 0;
	return fail(error, EINVAL,
	            "cannot find a place for %s in %s; add it to 'allow' yourself, and run "
	            "'postern reload'",
	            rule->text, path);
}
