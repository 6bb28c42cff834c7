/* Warnings and failures, and the checks of a source's structure that produce them. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.*_-"

void import_warn(struct import *import, const char *format, ...)
{
	struct error warning;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(warning.text, sizeof(warning.text), format, arguments);
	va_end(arguments);

	AUTO_FREE char *text = text_printable(warning.text);

	json_object_set_new(import->warnings, text, json_null());
}

void import_fail(struct import *import, const char *format, ...)
{
	va_list arguments;

	if (import->failed)
		return;
	import->failed = true;
	va_start(arguments, format);
	vsnprintf(import->error->text, sizeof(import->error->text), format, arguments);
	va_end(arguments);
}

void import_drop(struct import *import, const char *where, bool deny, const char *why)
{
	if (deny)
		import_fail(import,
		            "%s cannot be expressed: %s. Without this denial the policy "
		            "would allow more than its source, so rewrite or remove it",
		            where, why);
	else
		import_warn(import, "%s is left out: %s", where, why);
}

const char *import_safe_text(const char *text)
{
	if (!text || strlen(text) > NAME_MAX_LENGTH)
		return "...";

	const char *tail = text + strspn(text, NAME_CHARACTERS);
	bool ipv6 = !text[strspn(text, DIGITS "abcdefABCDEF:[]/")];

	return ipv6 || !tail[strspn(tail, DIGITS ":/,*-")] ? text : "...";
}

static bool is_among(const char *key, const char *const *known)
{
	while (*known && strcmp(*known, key) != 0)
		known++;
	return *known;
}

const char *import_other_key(json_t *object, const char *const *known)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		if (!is_among(key, known))
			return key;
	return NULL;
}

static bool looks_like_denial(const char *key, const json_t *value)
{
	static const char *const words[] = { "deny",   "denied",   "block",   "blacklist",
		                             "forbid", "disallow", "exclude", "except",
		                             "refuse", "reject",   "restrict" };

	if (json_is_null(value) || json_is_false(value) ||
	    (json_is_array(value) && !json_array_size(value)) ||
	    (json_is_object(value) && !json_object_size(value)) ||
	    (json_is_string(value) && !json_string_length(value)))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (strcasestr(key, words[i]))
			return true;
	return false;
}

void import_refuse_denials(struct import *import, json_t *object, const char *const *known)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		if (!is_among(key, known) && looks_like_denial(key, value))
			import_drop(
				import, import_safe_text(key), true,
				"the importer does not know this key, which looks like a denial");
}

void import_warn_of_others(struct import *import, json_t *object, const char *const *known)
{
	const char *key;
	json_t *value;

	import_refuse_denials(import, object, known);
	json_object_foreach(object, key, value)
		if (!is_among(key, known))
			import_warn(import, "'%s' is not imported: a policy has no such setting",
			            import_safe_text(key));
}

json_t *import_array(struct import *import, const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	if (json_is_array(value))
		return value;
	if (value && !json_is_null(value))
		import_fail(import, "'%s' must be a list; put its entries in [ ]", key);
	return NULL;
}

json_t *import_choose(struct import *import, json_t *subjects, const char *noun)
{
	json_t *first = json_object_iter_value(json_object_iter(subjects)), *value;
	char names[512] = "";
	bool same = true;
	const char *name;

	if (import->subject && json_object_get(subjects, import->subject))
		return json_object_get(subjects, import->subject);
	json_object_foreach(subjects, name, value) {
		size_t used = strlen(names);

		snprintf(names + used, sizeof(names) - used, "%s%s", used ? ", " : "", name);
		same &= json_equal(first, value);
	}
	if (import->subject)
		import_fail(import, "there is no %s '%s'; %s%s", noun, import->subject,
		            first ? "--for takes one of: " : "remove --for", names);
	else if (!same)
		import_fail(import,
		            "each %s has its own rules, and to pool them would widen each; "
		            "give --for with one of: %s",
		            noun, names);
	return import->failed ? NULL : first;
}
