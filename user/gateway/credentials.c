#include "gateway/credentials.h"

#include <string.h>

#include "util/base64.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A scheme such as Bearer, or a dummy password such as x-oauth-basic, is too short to be a key. */
#define MAX_WORD 16
#define MAX_USER 24

static const char *const standard[] = { "authorization", "x-api-key", "api-key" };

/* CGI and its heirs read an underscore in a header's name as a hyphen. */
static bool is_alike(const char *one, const char *other)
{
	while (*one && (*one == *other || (*other && strchr("-_", *one) && strchr("-_", *other))))
		one++, other++;
	return !*one && !*other;
}

static bool is_same(const char *one, const char *other)
{
	return !strcmp(one, other);
}

static bool goes_in(const struct permit_secret *secret, const char *name,
                    bool (*matches)(const char *, const char *))
{
	for (size_t i = 0; i < ARRAY_SIZE(standard); i++)
		if (matches(name, standard[i]))
			return true;
	return secret->header && matches(name, secret->header);
}

bool header_holds_credentials(const struct permit *permit, const char *name)
{
	for (size_t i = 0; i < permit->secret_count; i++)
		if (goes_in(&permit->secrets[i], name, is_alike))
			return true;
	return false;
}

static const char *value_for(const struct permit *permit, const char *name, const char *placeholder)
{
	for (size_t i = 0; i < permit->secret_count; i++) {
		const struct permit_secret *secret = &permit->secrets[i];

		if (!strcmp(placeholder, secret->placeholder) && goes_in(secret, name, is_same))
			return secret->value;
	}
	return NULL;
}

static bool is_user_name(const char *user)
{
	return strlen(user) <= MAX_USER || strchr(user, '@');
}

/* The placeholder may be either half, if the other does not look like a key. */
static char *swap_in_basic(const struct permit *permit, const char *name, const char *encoded)
{
	size_t size;
	AUTO_FREE char *user = base64_decode(encoded, &size);
	char *password = user && strlen(user) == size ? strchr(user, ':') : NULL;

	if (!password)
		return NULL;
	*password++ = '\0';

	const char *real_user = value_for(permit, name, user);
	const char *real_password = value_for(permit, name, password);

	if (real_password ? !real_user && !is_user_name(user)
	                  : !real_user || strlen(password) > MAX_WORD)
		return NULL;

	AUTO_FREE char *login = xasprintf("%s:%s", real_user ?: user, real_password ?: password);

	return base64_encode(login, strlen(login));
}

char *credential_swap(const struct permit *permit, const char *name, const char *value)
{
	size_t scheme = strspn(value, LETTERS "-");

	if (value[scheme] != ' ' || scheme > MAX_WORD)
		scheme = 0;

	const char *token = value + scheme + strspn(value + scheme, " ");
	const char *real = value_for(permit, name, token);
	AUTO_FREE char *basic = !real && !strncasecmp(value, "Basic ", strlen("Basic "))
	                                ? swap_in_basic(permit, name, token)
	                                : NULL;

	real = real ?: basic;
	return real ? xasprintf("%.*s%s", (int)(token - value), value, real) : NULL;
}
