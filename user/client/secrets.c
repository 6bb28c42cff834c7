#include "client/secrets.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "util/file.h"

static const char *value_of(char *const *environment, const char *name)
{
	size_t length = strlen(name);

	for (; environment && *environment; environment++)
		if (!strncmp(*environment, name, length) && (*environment)[length] == '=')
			return *environment + length + 1;
	return NULL;
}

int client_put_secrets(json_t *request, const struct policy *policy, char *const *environment,
                       bool required, struct error *error)
{
	AUTO_JSON json_t *values = json_object();

	for (size_t i = 0; i < policy->secret_count; i++) {
		const struct secret *secret = &policy->secrets[i];
		const char *name = secret->name, *value = value_of(environment, name);

		if (secret->file || (!value && !required))
			continue;
		if (!value)
			return fail(error, EINVAL,
			            "%s: the secret %s has no value; export that variable, or give "
			            "the secret a `file`. sudo drops variables, unless you write "
			            "'sudo --preserve-env=%s'",
			            secret->origin, name, name);
		if (json_object_set_new(values, name, json_string(value)))
			return fail(error, EINVAL,
			            "%s: the value of the secret %s is not text; give one line of "
			            "printable ASCII",
			            secret->origin, name);
	}
	if (json_object_size(values))
		json_object_set(request, "secrets", values);
	return 0;
}

static json_t *value_in(const char *file)
{
	AUTO_CLOSE int fd = open(file, O_PATH | O_CLOEXEC);
	AUTO_FREE char *text = NULL;

	if (file_read_regular(fd, 2UL * SECRET_VALUE_SIZE, &text))
		return NULL;

	const char *start = text, *end = strchr(text, '\0');

	while (start < end && !isgraph((unsigned char)*start))
		start++;
	while (start < end && !isgraph((unsigned char)end[-1]))
		end--;
	return json_stringn(start, end - start);
}

json_t *client_secret_values(const json_t *request, const struct policy *policy)
{
	json_t *values = json_copy(json_object_get(request, "secrets")) ?: json_object();

	for (size_t i = 0; i < policy->secret_count; i++)
		if (policy->secrets[i].file)
			json_object_set_new(values, policy->secrets[i].name,
			                    value_in(policy->secrets[i].file));
	return values;
}
