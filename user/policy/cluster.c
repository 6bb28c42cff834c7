#include "policy/cluster.h"

#include <string.h>

#include "shared/address.h"
#include "util/alloc.h"
#include "util/text.h"

bool cluster_start_search(struct search_list *search, const char *namespace, const char *domain)
{
	AUTO_FREE char *own = xasprintf("%s.svc.%s", namespace, domain);

	search_add(search, own);
	search_add(search, own + strlen(namespace) + 1);
	search_add(search, domain);
	search->of_pod = search->count == CLUSTER_DOMAINS && !strchr(namespace, '.');
	return search->of_pod;
}

/* How many labels the name has in front of one of the cluster's domains. */
static size_t labels_before(const struct search_list *search, size_t index, const char *name)
{
	AUTO_FREE char *stem = search_is_pods(search) ? search_stem(search, index, name) : NULL;
	size_t labels = stem != NULL;

	for (const char *at = stem; at && *at; at++)
		labels += *at == '.';
	return labels;
}

bool cluster_has_name(const struct search_list *search, const char *name)
{
	if (!search_is_pods(search))
		return false;

	AUTO_FREE char *suffix = xasprintf(".%s", search->domains[CLUSTER_DOMAIN]);

	return text_ends_with(name, suffix);
}

bool cluster_has_service(const struct search_list *search, const char *name)
{
	size_t labels = labels_before(search, CLUSTER_SERVICES, name);

	return labels == 2 || labels == 3;
}

const char *cluster_service_of(const struct search_list *search, const char *name)
{
	return labels_before(search, CLUSTER_SERVICES, name) == 3 ? strchr(name, '.') + 1 : NULL;
}

/* As 10-0-5-8.NAMESPACE.pod.DOMAIN. */
static bool spells_address(const struct search_list *search, const char *name)
{
	AUTO_FREE char *stem =
		search_is_pods(search) ? search_stem(search, CLUSTER_DOMAIN, name) : NULL;

	return stem && text_ends_with(stem, ".pod");
}

bool cluster_cannot_have(const struct search_list *search, const char *name)
{
	return cluster_has_name(search, name) && !cluster_has_service(search, name) &&
	       !spells_address(search, name);
}

static bool is_for_one_link(const struct address *address)
{
	const __u8 *bytes = address->bytes;

	if (address_is_ipv4(address))
		return !bytes[12] || (bytes[12] == 169 && bytes[13] == 254) || bytes[12] >= 224;
	return bytes[0] == 0xff || (bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80);
}

bool cluster_reserves(const struct search_list *search, const struct address *address)
{
	struct address canonical = address_canonical(address);

	return search_is_pods(search) &&
	       (address_is_loopback(&canonical) || address_is_unspecified(&canonical) ||
	        address_is_metadata(&canonical) || is_for_one_link(&canonical) ||
	        (search->node_has && search->node_has(&canonical)));
}

bool cluster_withholds(const struct search_list *search, const char *name,
                       const struct address *address)
{
	struct address canonical = address_canonical(address);

	return cluster_reserves(search, address) ||
	       (name && spells_address(search, name) && !guard_length(&canonical));
}

static bool takes_any_stem(const struct search_list *search, size_t index, const char *full,
                           const struct address *address)
{
	return index <= CLUSTER_SERVICES && guard_length(address) &&
	       cluster_has_service(search, full);
}

char *cluster_shorten(const struct search_list *search, size_t index, const char *name,
                      const struct address *address)
{
	return takes_any_stem(search, index, name, address) ? search_stem(search, index, name)
	                                                    : search_shorten(search, index, name);
}

char *cluster_expand(const struct search_list *search, size_t index, const char *name,
                     const struct address *address)
{
	AUTO_FREE char *full =
		search_is_pods(search) ? xasprintf("%s.%s", name, search->domains[index]) : NULL;

	return full && takes_any_stem(search, index, full, address)
	               ? TAKE(full)
	               : search_expand(search, index, name);
}
