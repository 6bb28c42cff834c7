#include "container/spec.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launch/words.h"
#include "util/file.h"
#include "util/mounts.h"
#include "util/text.h"

#define MAX_SPEC_BYTES (16 << 20)
#define DIGITS "0123456789"
#define SAFE_DIGITS 18
#define NUMBER_OPENING "\"postern-number:"

/* Of a string with its quotes, or a number, or else one byte. */
static size_t token_length(const char *text)
{
	size_t length = 1;

	if (*text != '"')
		return strchr("-" DIGITS, *text) ? strspn(text, DIGITS "+-.eE") : 1;
	while (text[length] && text[length] != '"')
		length += text[length] == '\\' && text[length + 1] ? 2 : 1;
	return length + (text[length] == '"');
}

static void quote_number(FILE *out, const char *token, int length)
{
	bool large = length > SAFE_DIGITS && strspn(token, DIGITS) == (size_t)length;

	fprintf(out, large ? NUMBER_OPENING "%.*s\"" : "%.*s", length, token);
}

static void unquote_number(FILE *out, const char *token, int length)
{
	int opening = strlen(NUMBER_OPENING), digits = length - opening - 1;

	if (digits > SAFE_DIGITS && text_starts_with(token, NUMBER_OPENING) &&
	    strspn(token + opening, DIGITS) == (size_t)digits)
		fwrite(token + opening, 1, digits, out);
	else
		fwrite(token, 1, length, out);
}

static char *map_tokens(const char *text, void (*put)(FILE *out, const char *token, int length))
{
	char *result = NULL;
	size_t size;
	FILE *out = open_memstream(&result, &size);

	if (!out || !text)
		abort();
	for (size_t length; *text; text += length)
		put(out, text, (int)(length = token_length(text)));
	if (fclose(out))
		abort();
	return result;
}

int spec_load(const char *path, json_t **spec, struct error *error)
{
	AUTO_FREE char *text = NULL;
	int result = file_read(path, MAX_SPEC_BYTES, &text, NULL);
	json_error_t problem;

	if (result)
		return fail(error, EINVAL, "cannot read %s: %s", path, strerror(-result));

	AUTO_FREE char *quoted = map_tokens(text, quote_number);

	/* jansson's own message quotes the text, which may be a secret. */
	*spec = json_loads(quoted, 0, &problem);
	return *spec ? 0 : fail(error, EINVAL, "%s:%d: this is not JSON", path, problem.line);
}

char *spec_to_text(const json_t *spec)
{
	AUTO_FREE char *text = json_dumps(spec, JSON_COMPACT);

	return map_tokens(text, unquote_number);
}

char **spec_get_words(const json_t *object, const char *key)
{
	const json_t *word;
	char **words = NULL;
	size_t i, count = 0;

	json_array_foreach(json_object_get(object, key), i, word)
		*APPEND(words, count) = xstrdup(json_string_value(word) ?: "");
	*APPEND(words, count) = NULL;
	return words;
}

void spec_set_words(json_t *object, const char *key, char *const *words)
{
	json_t *list = json_array();

	for (; *words; words++)
		json_array_append_new(list, text_json(*words));
	json_object_set_new(object, key, list);
}

void spec_swap(json_t *json, const json_t *swaps)
{
	const char *key;
	json_t *item;
	size_t i;

	json_object_foreach(json, key, item)
		spec_swap(item, swaps);
	json_array_foreach(json, i, item)
		spec_swap(item, swaps);
	if (json_is_string(json)) {
		AUTO_FREE char *swapped = text_swapped(json_string_value(json), swaps);

		json_string_set_nocheck(json, swapped);
	}
}

static bool is_bind(const json_t *mount)
{
	const json_t *option;
	size_t i;

	json_array_foreach(json_object_get(mount, "options"), i, option)
		if (text_ends_with(json_string_value(option) ?: "", "bind"))
			return true;
	return json_says(mount, "type", "bind");
}

int spec_open(const json_t *config, const char *bundle, const char *path)
{
	const char *cwd = json_text(json_object_get(config, "process"), "cwd") ?: "";
	AUTO_FREE char *whole = *path == '/'
	                                ? xstrdup(path)
	                                : xasprintf("%s/%s", strcmp(cwd, "/") ? cwd : "", path);
	const char *top = json_text(json_object_get(config, "root"), "path"), *rest = whole;
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
		                .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	const json_t *mount;
	size_t i;

	json_array_foreach(json_object_get(config, "mounts"), i, mount) {
		const char *destination = json_text(mount, "destination");
		const char *below = destination ? path_below(whole, destination) : NULL;

		if (below) {
			top = is_bind(mount) ? json_text(mount, "source") : NULL;
			rest = below;
		}
	}

	AUTO_CLOSE int base = open(bundle, O_PATH | O_CLOEXEC);
	AUTO_CLOSE int root = top && base >= 0 ? openat(base, top, O_PATH | O_CLOEXEC) : -1;

	if (root < 0 || !*rest)
		return take_fd(&root);
	return (int)syscall(SYS_openat2, root, rest, &how, sizeof(how));
}
