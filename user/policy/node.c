#include "policy/node.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "policy/words.h"

#define MAX_TYPOS 2

char *location_format(const struct location *location)
{
	return xasprintf(location->line ? "%s:%u:%u" : "%s", location->file, location->line,
	                 location->column);
}

int location_prefix_error(const struct location *location, struct error *error)
{
	if (location->file) {
		AUTO_FREE char *where = location_format(location);

		error_format(error, EINVAL, "%s: %s", where, error->text);
	}
	return EINVAL;
}

static char *suggest(const char *typed, const char *const *words)
{
	char list[256] = "", *end = list;

	for (size_t i = 0; words[i]; i++) {
		size_t length = strlen(words[i]);

		if (word_distance(typed, words[i]) <= MIN(MAX_TYPOS, length / 2) ||
		    (length > 3 && !strncasecmp(typed, words[i], length)))
			return xasprintf("did you mean '%s'?", words[i]);
		end = stpcpy(stpcpy(end, !i ? "" : words[i + 1] ? ", " : " or "), words[i]);
	}
	return xasprintf("write %s", list);
}

static int find_word(const char *text, const char *const *words,
                     int (*compare)(const char *, const char *))
{
	for (int i = 0; words[i]; i++)
		if (!compare(text, words[i]))
			return i;
	return -1;
}

int node_choose(const struct node *node, const char *what, const char *const *words,
                struct error *error)
{
	const char *text = node->text ?: "";
	int index = find_word(text, words, strcasecmp);

	if (index >= 0)
		return index;

	AUTO_FREE char *suggestion = suggest(text, words);

	return fail_at(error, &node->location, "'%s' cannot be '%.100s'; %s", what,
	               node->text ?: "[...]", suggestion);
}

int node_fields(const struct node *map, const char *const *keys, const struct node **values,
                struct error *error)
{
	for (size_t i = 0; i + 1 < map->count; i += 2) {
		const struct node *key = map->items[i];
		int index = find_word(key->text ?: "", keys, strcmp);

		if (index < 0) {
			AUTO_FREE char *suggestion = suggest(key->text ?: "", keys);

			return fail_at(error, &key->location, "unknown key '%.100s'; %s",
			               key->text ?: "[...]", suggestion);
		}
		if (values[index])
			return fail_at(error, &key->location,
			               "the key '%s' is repeated; merge it with the one above",
			               key->text);
		values[index] = map->items[i + 1];
	}
	return 0;
}
