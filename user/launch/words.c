#include "launch/words.h"

#include <ctype.h>
#include <string.h>

#include "util/text.h"

static size_t count_of(char *const *words)
{
	size_t count = 0;

	while (words[count])
		count++;
	return count;
}

char **words_copy(char *const *words)
{
	char **copy = xalloc((count_of(words) + 1) * sizeof(*copy));

	for (size_t i = 0; words[i]; i++)
		copy[i] = xstrdup(words[i]);
	return copy;
}

void words_release(char ***words)
{
	for (char **word = *words; word && *word; word++)
		free(*word);
	free(*words);
}

static const char *longest_at(const char *text, const json_t *swaps)
{
	const char *old, *longest = NULL;
	const json_t *new;

	json_object_foreach((json_t *)swaps, old, new)
		if (*old == *text && strlen(old) >= (longest ? strlen(longest) : WORDS_MIN_PART) &&
		    text_starts_with(text, old))
			longest = old;
	return longest;
}

char *text_swapped(const char *text, const json_t *swaps)
{
	char *result = NULL;
	size_t count = 0;

	while (*text) {
		const char *old = longest_at(text, swaps);

		if (!old)
			*APPEND(result, count) = *text;
		for (const char *new = old ? json_text(swaps, old) : ""; *new; new ++)
			*APPEND(result, count) = *new;
		text += old ? strlen(old) : 1;
	}
	*APPEND(result, count) = '\0';
	return result;
}

void words_swap(char **words, const json_t *swaps)
{
	for (; *words; words++) {
		AUTO_FREE char *before = *words;

		*words = text_swapped(before, swaps);
	}
}

void environment_swap(char **environment, const json_t *swaps)
{
	for (; *environment; environment++) {
		AUTO_FREE char *before = *environment;
		const char *equals = strchr(before, '='), *value = equals ? equals + 1 : before;
		AUTO_FREE char *swapped = text_swapped(value, swaps);

		*environment = xasprintf("%.*s%s", (int)(value - before), before,
		                         json_text(swaps, value) ?: swapped);
	}
}

static bool is_variable(const char *entry, const char *name)
{
	return text_starts_with(entry, name) && entry[strlen(name)] == '=';
}

const char *environment_get(char *const *environment, const char *name)
{
	for (; *environment; environment++)
		if (is_variable(*environment, name))
			return *environment + strlen(name) + 1;
	return NULL;
}

void environment_set(char ***environment, const char *name, const char *value)
{
	char *added = value ? xasprintf("%s=%s", name, value) : NULL;
	size_t kept = 0;

	for (char **entry = *environment; *entry; entry++) {
		if (is_variable(*entry, name))
			free(*entry);
		else
			(*environment)[kept++] = *entry;
	}
	*environment = xrealloc(*environment, (kept + 2) * sizeof(char *));
	(*environment)[kept] = added;
	(*environment)[kept + 1] = NULL;
}

void environment_update(char ***environment, const json_t *variables)
{
	const json_t *value;
	const char *name;

	json_object_foreach((json_t *)variables, name, value)
		environment_set(environment, name, json_string_value(value));
}

/* Not every name that ends in _proxy: TRUST_PROXY, say, is a server's setting. */
static bool is_proxy_name(const char *name)
{
	static const char *const whole[] = { "all_proxy",   "ftp_proxy",        "grpc_proxy",
		                             "no_proxy",    "npm_config_proxy", "pip_proxy",
		                             "socks_proxy", "ws_proxy",         "wss_proxy" };
	AUTO_FREE char *lower = xstrdup(name);

	for (char *at = lower; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	for (size_t i = 0; i < ARRAY_SIZE(whole); i++)
		if (!strcmp(lower, whole[i]))
			return true;
	return text_ends_with(lower, "http_proxy") || text_ends_with(lower, "https_proxy");
}

json_t *environment_proxies(char *const *environment)
{
	json_t *found = json_object();

	for (; *environment; environment++) {
		AUTO_FREE char *name = xstrndup(*environment, strcspn(*environment, "="));

		if (is_proxy_name(name))
			json_object_set_new_nocheck(found, name, json_null());
	}
	return found;
}
