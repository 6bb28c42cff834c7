#include "client/secrets.h"

#include <errno.h>
#include <string.h>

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
