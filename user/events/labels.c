#include "events/labels.h"

#include <errno.h>
#include <string.h>

#include "util/text.h"

int labels_add(json_t **labels, const char *text, struct error *error)
{
	size_t length = strcspn(text, "=");
	AUTO_FREE char *key = xstrndup(text, length);
	const char *value = text[length] ? text + length + 1 : NULL;

	*labels = *labels ?: json_object();
	if (value && json_text(*labels, key) && !json_says(*labels, key, value))
		return fail(error, EINVAL, "the label '%s' takes one value, but got '%s' and '%s'",
		            key, json_text(*labels, key), value);
	if (!length || json_object_set_new(*labels, key, json_string(value)))
		return fail(error, EINVAL, "'%s' is not a label; write KEY=VALUE, in UTF-8", text);
	return 0;
}

bool labels_match(const json_t *selector, const json_t *labels)
{
	const json_t *value;
	const char *key;

	/* Iterating changes nothing, though jansson does not declare so. */
	json_object_foreach((json_t *)selector, key, value)
		if (!json_equal(value, json_object_get(labels, key)))
			return false;
	return true;
}
