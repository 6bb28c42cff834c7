#include "policy/trusted.h"

#include <errno.h>
#include <string.h>

#include "policy/host.h"
#include "util/net.h"

/* 0.0.0.0/8 and :: reach the host itself, as loopback does. */
static bool is_local(const struct address *address)
{
	return address_is_loopback(address) || address_is_unspecified(address) ||
	       (address_is_ipv4(address) && !address->bytes[12]);
}

static int check_range(const struct host *range, struct error *error)
{
	if (range->kind != HOST_PREFIX)
		return fail(error, EINVAL, "a trusted range is a prefix, such as 198.18.0.0/15");
	if (!prefix_is_guarded(range))
		return fail(error, EINVAL,
		            "%s does not lie within one private range; names may resolve to public "
		            "addresses anyway, so list only the private part",
		            range->text);
	if (is_local(&range->address))
		return fail(error, EINVAL,
		            "%s reaches this host's loopback, and cannot be trusted; allow a port "
		            "there, as in localhost:5432",
		            range->text);
	if (range->length == ADDRESS_BITS && address_is_metadata(&range->address))
		return fail(error, EINVAL,
		            "%s is a cloud metadata address, which no name opens; only a rule for "
		            "that one address does",
		            range->text);
	return 0;
}

int trusted_add(struct policy *policy, const char *text, struct error *error)
{
	struct host range;

	if (host_parse(text, &range, error))
		return fail(error, EINVAL, "a trusted range is a prefix, such as 198.18.0.0/15: %s",
		            error->text);

	AUTO_FREE char *owned = range.text;

	if (check_range(&range, error))
		return -EINVAL;
	for (size_t i = 0; i < policy->trusted_count; i++)
		if (!strcmp(policy->trusted[i].text, range.text))
			return 0;
	if (policy->trusted_count == POLICY_MAX_TRUSTED)
		return fail(error, EINVAL, "a policy may trust %d ranges; use wider ones",
		            POLICY_MAX_TRUSTED);
	range.text = TAKE(owned);
	*APPEND(policy->trusted, policy->trusted_count) = range;
	return 0;
}

bool trusted_has(const struct policy *policy, const struct address *address)
{
	struct address canonical = address_canonical(address);

	for (size_t i = 0; i < policy->trusted_count; i++) {
		struct address network = prefix_mask(&canonical, policy->trusted[i].length);

		if (address_equal(&network, &policy->trusted[i].address))
			return !address_is_metadata(&canonical);
	}
	return false;
}
