#include "kubernetes/selector.h"

#include <errno.h>

#include "util/text.h"

static bool takes_values(const json_t *expression)
{
	return json_says(expression, "operator", "In") ||
	       json_says(expression, "operator", "NotIn");
}

/* NULL if there is none. */
static const char *find_fault(const json_t *expression)
{
	const json_t *values = json_object_get(expression, "values"), *value;
	const char *key = json_text(expression, "key");
	size_t index;

	if (!key || !*key)
		return "needs a 'key'";
	if (!takes_values(expression) && !json_says(expression, "operator", "Exists") &&
	    !json_says(expression, "operator", "DoesNotExist"))
		return "needs the operator In, NotIn, Exists or DoesNotExist";
	if (json_object_size(expression) != 2 + (size_t)json_is_array(values))
		return "may have only 'key', 'operator' and a list of 'values'";
	if (takes_values(expression) != (json_array_size(values) > 0))
		return "needs 'values' with In and NotIn, and only with those";
	json_array_foreach(values, index, value)
		if (!json_is_string(value))
			return "needs strings as its 'values'";
	return NULL;
}

int selector_check(const json_t *selector, const char *name, struct error *error)
{
	json_t *labels = json_object_get(selector, "matchLabels"), *item;
	const json_t *expressions = json_object_get(selector, "matchExpressions");
	size_t known = json_is_object(labels) + json_is_array(expressions), index;
	const char *key;

	if (selector && (!json_is_object(selector) || json_object_size(selector) != known))
		return fail(
			error, EINVAL,
			"spec.%s may have only the map matchLabels and the list matchExpressions",
			name);
	json_object_foreach(labels, key, item)
		if (!json_is_string(item))
			return fail(error, EINVAL, "spec.%s.matchLabels.%.100s must be a string",
			            name, key);
	json_array_foreach(expressions, index, item)
		if (find_fault(item))
			return fail(error, EINVAL, "spec.%s.matchExpressions[%zu] %s", name, index,
			            find_fault(item));
	return 0;
}

static bool is_met(const json_t *expression, const json_t *labels)
{
	const json_t *label = json_object_get(labels, json_text(expression, "key")), *value;
	bool found = label && !takes_values(expression);
	size_t index;

	json_array_foreach(json_object_get(expression, "values"), index, value)
		found |= json_equal(value, label);
	return found == (json_says(expression, "operator", "In") ||
	                 json_says(expression, "operator", "Exists"));
}

bool selector_matches(const json_t *selector, const json_t *labels)
{
	json_t *wanted = json_object_get(selector, "matchLabels"), *item;
	const char *key;
	size_t index;

	json_object_foreach(wanted, key, item)
		if (json_is_string(item) && !json_equal(item, json_object_get(labels, key)))
			return false;
	json_array_foreach(json_object_get(selector, "matchExpressions"), index, item)
		if (!find_fault(item) && !is_met(item, labels))
			return false;
	return true;
}
