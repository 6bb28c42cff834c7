#include "kubernetes/object.h"

#include <string.h>
#include <time.h>

json_t *object_at(const json_t *object, const char *path)
{
	const char *dot;

	for (; (dot = strchr(path, '.')); path = dot + 1) {
		char key[64];

		snprintf(key, sizeof(key), "%.*s", (int)(dot - path), path);
		object = json_object_get(object, key);
	}
	return json_object_get(object, path);
}

const char *object_text(const json_t *object, const char *path)
{
	return json_string_value(object_at(object, path)) ?: "";
}

char *object_key(const json_t *object)
{
	const char *namespace = object_text(object, "metadata.namespace");

	return xasprintf("%s%s%s", namespace, *namespace ? "/" : "",
	                 object_text(object, "metadata.name"));
}

static void put(json_t *object, const char *path, json_t *value)
{
	const char *dot;

	for (; (dot = strchr(path, '.')); path = dot + 1) {
		AUTO_FREE char *key = xstrndup(path, dot - path);

		if (!json_object_get(object, key))
			json_object_set_new(object, key, json_object());
		object = json_object_get(object, key);
	}
	json_object_set(object, path, value);
}

json_t *object_pick(const json_t *object, const char *const *paths)
{
	json_t *picked = json_object();

	for (; *paths; paths++) {
		json_t *value = object_at(object, *paths);

		if (value)
			put(picked, *paths, value);
	}
	return picked;
}

json_t *object_time_now(void)
{
	char text[sizeof("2027-01-05T10:10:00Z")] = "";
	time_t now = time(NULL);
	struct tm parts;

	strftime(text, sizeof(text), "%FT%TZ", gmtime_r(&now, &parts));
	return json_string(text);
}
