#include "policy/stand_in.h"

#include <string.h>
#include <sys/param.h>

#include "policy/compiled.h"
#include "policy/hint.h"
#include "policy/name.h"
#include "policy/ports.h"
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

bool stand_in_suits_asking(const struct ruleset *ruleset, const char *name,
                           const struct search_list *search)
{
	/* A sandbox may ask for a name that is no entry, or that would read as an address. */
	struct entry_parts parts = { name, true, "", CHOICE_UNSET, CHECK_BY_PORT };
	AUTO_FREE char *entry = ruleset->policy->ask ? hint_entry(&parts) : NULL;

	return entry && !name_is_short(name) && !may_be_searched(name, search);
}

bool stand_in_is_held(const struct ruleset *ruleset, const char *name,
                      const struct address *address)
{
	struct address canonical = address_canonical(address);

	return ruleset->policy->ask && stand_in_is_of(name, &canonical);
}

#define HTTP SERVICE(PROTO_TCP, 80)
#define HTTPS SERVICE(PROTO_TCP, 443)
#define LAST_TCP SERVICE(PROTO_TCP, PORT_MAX)

struct span_list {
	struct span *spans;
	size_t count;
};

/* Adds the services from `first` to before `end`, of which no rule says anything. */
static void steer_unlisted(struct span_list *list, __u32 first, __u32 end, __u8 routes)
{
	static const struct {
		__u32 first, end;
		enum check check;
	} parts[] = { { 0, HTTP, CHECK_NONE },
		      { HTTP, HTTP + 1, CHECK_HTTP },
		      { HTTP + 1, HTTPS, CHECK_NONE },
		      { HTTPS, HTTPS + 1, CHECK_TLS },
		      { HTTPS + 1, LAST_TCP + 1, CHECK_NONE } };

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		struct span span = { .first = MAX(first, parts[i].first),
			             .last = MIN(end, parts[i].end) - 1,
			             .routes = routes | ROUTE_PROXY };

		span.until[parts[i].check] = FOREVER;
		if (span.first < MIN(end, parts[i].end))
			*APPEND(list->spans, list->count) = span;
	}
}

/* The gateway times the grants, so that a connection after the end of one can ask again. */
static void steer_allowed(struct span_list *list, struct span span)
{
	span.last = MIN(span.last, LAST_TCP);
	span.routes |= ROUTE_PROXY;
	for (int check = 0; check < CHECK_COUNT; check++)
		span.until[check] = span.until[check] ? FOREVER : 0;
	*APPEND(list->spans, list->count) = span;
}

void stand_in_steer_all(struct name_classes *classes)
{
	AUTO_FREE struct class *rules = classes->all;
	struct span_list list = { 0 };
	__u32 next = 0;

	for (size_t i = 0; rules && i < rules->count; i++) {
		const struct span *span = &rules->spans[i];

		steer_unlisted(&list, next, span->first, 0);
		next = span->last + 1;
		if (span->denial)
			*APPEND(list.spans, list.count) = *span;
		else if (!span_until(span))
			steer_unlisted(&list, span->first, next, span->routes);
		else if (span->first <= LAST_TCP)
			steer_allowed(&list, *span);
	}
	steer_unlisted(&list, next, LAST_TCP + 1, 0);
	free(classes->private);
	classes->all = class_from_spans(list.spans, list.count);
	classes->private = class_copy(classes->all);
	free(list.spans);
}
