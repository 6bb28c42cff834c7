#include "policy/search.h"

#include <libpsl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "policy/name.h"
#include "shared/postern.h"
#include "util/alloc.h"
#include "util/text.h"

/* Returns the list's copy of the domain, or NULL if it was skipped. */
static const char *add_domain(struct search_list *search, const char *text)
{
	AUTO_FREE char *undotted = xstrndup(text, strlen(text) - text_ends_with(text, "."));
	AUTO_FREE char *domain = NULL;
	struct error ignored;

	if (name_parse(undotted, &domain, &ignored) || *domain == '.' || strchr(domain, '*'))
		return NULL;
	for (size_t i = 0; i < search->count; i++)
		if (!strcmp(search->domains[i], domain))
			return search->domains[i];
	if (search->count == SEARCH_MAX_DOMAINS)
		return NULL;
	*APPEND(search->domains, search->count) = TAKE(domain);
	return search->domains[search->count - 1];
}

void search_add(struct search_list *search, const char *domain)
{
	add_domain(search, domain);
}

void search_add_host_domains(struct search_list *search, char *const *domains, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const char *added = add_domain(search, domains[i]);

		search->host_domain = search->host_domain ?: added;
	}
}

void search_clear(struct search_list *search)
{
	for (size_t i = 0; i < search->count; i++)
		free(search->domains[i]);
	free(search->domains);
	*search = (struct search_list){ 0 };
}

bool search_equal(const struct search_list *one, const struct search_list *other)
{
	for (size_t i = 0; i < one->count && i < other->count; i++)
		if (strcmp(one->domains[i], other->domains[i]) != 0)
			return false;
	return one->count == other->count && one->untrusted == other->untrusted;
}

static bool is_top_level(const char *label)
{
	static const char *const reserved[] = { "example", "internal",  "invalid",
		                                "local",   "localhost", "test" };

	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
		if (!strcmp(label, reserved[i]))
			return true;
	/* The public suffix list has some countries, such as za, only with a second level. */
	return strlen(label) == 2 ||
	       psl_is_public_suffix2(psl_builtin(), label, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE);
}

bool name_is_short(const char *name)
{
	const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;

	/* What ends in a number is read as an address. */
	if (!last[strspn(last, "0123456789")])
		return false;
	return dot ? !is_top_level(last) : !name_is_localhost(name);
}

/* Returns STEM if the name is STEM.DOMAIN, or else NULL. */
static char *strip_domain(const char *name, const char *domain)
{
	size_t length = strlen(name), suffix = strlen(domain) + 1;

	if (length <= suffix || name[length - suffix] != '.' || !text_ends_with(name, domain))
		return NULL;
	return xstrndup(name, length - suffix);
}

char *search_stem(const struct search_list *search, size_t index, const char *name)
{
	return strip_domain(name, search->domains[index]);
}

char *search_shorten(const struct search_list *search, size_t index, const char *name)
{
	AUTO_FREE char *stem = search_stem(search, index, name);

	return stem && name_is_short(stem) ? TAKE(stem) : NULL;
}

char *search_expand(const struct search_list *search, size_t index, const char *name)
{
	const char *domain = search->domains[index];

	if (!name_is_short(name) || strlen(name) + 1 + strlen(domain) > NAME_MAX_LENGTH)
		return NULL;
	return xasprintf("%s.%s", name, domain);
}

bool name_is_localhost(const char *name)
{
	return !strcmp(name, "localhost") || text_ends_with(name, ".localhost");
}

/* The kernel is asked each time, since the host name may change and nothing announces that. */
static bool is_host_name(const char *name)
{
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, HOST_NAME_MAX);
	if (text_ends_with(host, "."))
		host[strlen(host) - 1] = '\0';
	return !strcasecmp(name, host);
}

bool name_is_this_host(const char *name, const struct search_list *search)
{
	AUTO_FREE char *stem =
		search && search->host_domain ? strip_domain(name, search->host_domain) : NULL;

	return !search_is_pods(search) &&
	       (is_host_name(name) || (stem && is_host_name(stem) && name_is_short(stem)));
}

bool name_extends_local(const char *name, const struct search_list *search)
{
	for (size_t i = 0; i < search_count(search); i++) {
		AUTO_FREE char *stem = strip_domain(name, search->domains[i]);

		if (stem &&
		    (name_is_localhost(stem) || (is_host_name(stem) && !name_is_short(stem))))
			return true;
	}
	return false;
}
