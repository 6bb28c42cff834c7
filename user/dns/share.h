/* Shares a limited thing among sandboxes, so that a few greedy ones cannot take it all. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "util/table.h"

struct dns_limits {
	size_t each, total;
	size_t reserved; /* the second half of the total is for sandboxes with fewer than this */
};

struct dns_share {
	struct dns_limits limits;
	struct table held; /* sandbox -> count, while that is not zero */
	size_t total;
};

bool dns_share_has_room(const struct dns_share *share, __u32 sandbox);

/* False if there is no room. */
bool dns_share_take(struct dns_share *share, __u32 sandbox);
void dns_share_return(struct dns_share *share, __u32 sandbox);
