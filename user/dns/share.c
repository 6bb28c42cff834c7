#include "dns/share.h"

#include "util/alloc.h"

bool dns_share_has_room(const struct dns_share *share, __u32 sandbox)
{
	const size_t *count = table_get(&share->held, &sandbox, sizeof(sandbox));
	const struct dns_limits *limits = &share->limits;

	if (!count || *count < limits->reserved)
		return share->total < limits->total;
	return *count < limits->each && share->total < limits->total / 2;
}

bool dns_share_take(struct dns_share *share, __u32 sandbox)
{
	size_t *count = table_get(&share->held, &sandbox, sizeof(sandbox));

	if (!dns_share_has_room(share, sandbox))
		return false;
	if (!count) {
		count = xalloc(sizeof(*count));
		table_put(&share->held, &sandbox, sizeof(sandbox), count);
	}
	++*count;
	share->total++;
	return true;
}

void dns_share_return(struct dns_share *share, __u32 sandbox)
{
	size_t *count = table_get(&share->held, &sandbox, sizeof(sandbox));

	if (!--*count)
		free(table_remove(&share->held, &sandbox, sizeof(sandbox)));
	if (!--share->total)
		table_clear(&share->held, NULL);
}
