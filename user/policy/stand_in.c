#include "policy/stand_in.h"

#include <string.h>

#include "policy/compiled.h"
#include "policy/hint.h"
#include "policy/name.h"
#include "shared/address.h"
#include "util/text.h"

/* Some clients refuse an address that ends in .0 or .255. */
#define HOSTS_PER_BLOCK 254
#define BLOCKS 512

struct address stand_in_address(const char *name, unsigned choice)
{
	__u64 seed[] = { hash_stable(name, strlen(name)), choice };
	__u32 index = hash_stable(seed, sizeof(seed)) % ((__u64)BLOCKS * HOSTS_PER_BLOCK);

	return address_from_ipv4(
		BE32(STAND_IN_BASE | index / HOSTS_PER_BLOCK << 8 | (index % HOSTS_PER_BLOCK + 1)));
}

bool stand_in_is_of(const char *name, const struct address *address)
{
	for (unsigned choice = 0; choice < STAND_IN_CHOICES && address_is_stand_in(address);
	     choice++) {
		struct address candidate = stand_in_address(name, choice);

		if (address_equal(&candidate, address))
			return true;
	}
	return false;
}

/* An answer would end a resolver library's search before it came to the name that was meant. The
 * fixed domains catch the search lists that the daemon cannot see, such as a pod's. */
static bool may_be_searched(const char *name, const struct search_list *search)
{
	static const char *const inside[] = { ".arpa", ".internal", ".invalid", ".local" };

	for (size_t i = 0; i < ARRAY_SIZE(inside); i++)
		if (text_ends_with(name, inside[i]))
			return true;
	for (size_t i = 0; i < search_count(search); i++) {
		AUTO_FREE char *suffix = xasprintf(".%s", search->domains[i]);

		if (text_ends_with(name, suffix))
			return true;
	}
	return false;
}

static bool is_listed_exactly(const struct ruleset *ruleset, const char *name)
{
	const struct group *group = index_exact(&ruleset->names, name);

	return group && group->all && group->all->allows;
}

static bool is_proxied(const struct ruleset *ruleset, const char *name,
                       const struct search_list *search)
{
	struct address address = stand_in_address(name, 0);
	struct name_classes classes = ruleset_classify_at(ruleset, name, search, &address);
	AUTO_FREE struct class *all = classes.all;

	free(classes.private);
	for (size_t i = 0; all && i < all->count; i++)
		if (all->spans[i].routes & ROUTE_PROXY)
			return true;
	return false;
}

bool stand_in_suits(const struct ruleset *ruleset, const char *name,
                    const struct search_list *search)
{
	return ruleset->policy->proxy && name_is_plain(name) && !name_is_short(name) &&
	       (!may_be_searched(name, search) || is_listed_exactly(ruleset, name)) &&
	       is_proxied(ruleset, name, search);
}
