#include <errno.h>

#include "kernel/skeleton.h"

#define BATCH 256

static const struct bpf_map *map_of(enum map map)
{
	const struct postern *skeleton = kernel_skeleton();
	const struct bpf_map *all[] = {
		[MAP_OWNERS] = skeleton->maps.owners,
		[MAP_PREFIXES] = skeleton->maps.prefixes,
		[MAP_PAGES] = skeleton->maps.pages,
		[MAP_LEARNED] = skeleton->maps.learned,
		[MAP_NAMES] = skeleton->maps.names,
		[MAP_SECRETS] = skeleton->maps.secrets,
		[MAP_OWN_ADDRESSES] = skeleton->maps.own_addresses,
		[MAP_LOCAL_NETS] = skeleton->maps.local_nets,
		[MAP_FLOWS] = skeleton->maps.flows,
		[MAP_CALLERS] = skeleton->maps.callers,
		[MAP_DNS_CLIENTS] = skeleton->maps.dns_clients,
		[MAP_STEERED] = skeleton->maps.steered,
		[MAP_LINK_GATEWAYS] = skeleton->maps.link_gateways,
		[MAP_ALIASES] = skeleton->maps.aliases,
		[MAP_TALLIES] = skeleton->maps.tallies,
		[MAP_TALLY_RING] = skeleton->maps.tally_ring,
		[MAP_METERS] = skeleton->maps.meters,
		[MAP_REQUESTS] = skeleton->maps.requests,
		[MAP_QUERIES] = skeleton->maps.queries,
		[MAP_LINK_HOOKS] = skeleton->maps.link_hooks,
		[MAP_LINK_FLOWS] = skeleton->maps.link_flows,
		[MAP_LINK_INSPECTIONS] = skeleton->maps.link_inspections,
	};

	_Static_assert(ARRAY_SIZE(all) == MAP_COUNT, "a map is missing");
	return all[map];
}

int map_fd(enum map map)
{
	return bpf_map__fd(map_of(map));
}

int map_put(enum map map, const void *key, const void *value)
{
	return bpf_map_update_elem(map_fd(map), key, value, BPF_ANY);
}

int map_replace(enum map map, const void *key, const void *value)
{
	return bpf_map_update_elem(map_fd(map), key, value, BPF_EXIST);
}

int map_get(enum map map, const void *key, void *value)
{
	return bpf_map_lookup_elem(map_fd(map), key, value);
}

int map_has(enum map map, const void *key)
{
	AUTO_FREE void *value = xalloc(bpf_map__value_size(map_of(map)));
	int result = map_get(map, key, value);

	return result == -ENOENT ? 0 : result ?: 1;
}

int map_take(enum map map, const void *key, void *value)
{
	return bpf_map_lookup_and_delete_elem(map_fd(map), key, value);
}

void map_delete(enum map map, const void *key)
{
	bpf_map_delete_elem(map_fd(map), key);
}

/* The keys are listed first, since deleting one would make the kernel start over. */
int map_each(enum map map, void (*visit)(const void *key, void *context), void *context)
{
	size_t size = bpf_map__key_size(map_of(map)), count = 0;
	AUTO_FREE char *keys = NULL;
	int result;

	for (;; count++) {
		keys = array_grow(keys, count, size);
		result = bpf_map_get_next_key(map_fd(map), count ? keys + (count - 1) * size : NULL,
		                              keys + count * size);
		if (result)
			break;
	}
	for (size_t i = 0; i < count; i++)
		visit(keys + i * size, context);
	return result == -ENOENT ? 0 : result;
}

int map_read_batch(enum map map, struct map_cursor *cursor, map_visitor *visit, void *context)
{
	size_t key_size = bpf_map__key_size(map_of(map));
	size_t value_size = bpf_map__value_size(map_of(map));
	AUTO_FREE char *keys = xalloc(BATCH * key_size), *values = xalloc(BATCH * value_size);
	__u32 count = BATCH;
	int result = bpf_map_lookup_batch(map_fd(map), cursor->started ? &cursor->bucket : NULL,
	                                  &cursor->bucket, keys, values, &count, NULL);

	cursor->started = true;
	cursor->done = result != 0;
	if (result && result != -ENOENT)
		return result;
	for (size_t i = 0; i < count; i++)
		visit(keys + i * key_size, values + i * value_size, context);
	return 0;
}
