/* meter_add(): counts the bytes that a sandbox sends to each destination. */
#include "common.h"

/* A dynamic threshold, so that a few sandboxes with many destinations cannot take all meters. */
#define MIN_METERS 2
#define SHARE_OF_FREE_METERS 16
INLINE bool may_open_meter(const struct meter_accounts *all, const struct meter_account *account)
{
	__u32 opened = account->opened;

	return all->opened < MAX_ALL_METERS && opened < MAX_METERS &&
	       (opened < MIN_METERS ||
	        opened * SHARE_OF_FREE_METERS < MAX_ALL_METERS - all->opened);
}

INLINE struct meter_accounts *meter_accounts_get(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&meter_accounts, &only);
}

/* Returns the meter's counter, or NULL if it is not open. */
INLINE __u64 *meter_find(const struct meter_key *key)
{
	struct meter_accounts *all = meter_accounts_get();

	if (!all)
		return NULL;

	struct cached_meter *cached = meter_cache_entry(all, key);

	return meter_key_equal(&cached->key, key) ? &cached->sent
	                                          : bpf_map_lookup_elem(&meters, key);
}

INLINE void meter_cache_claim(struct cached_meter *entry, const struct meter_key *key)
{
	if (__sync_val_compare_and_swap(&entry->key.label, 0, METER_CLAIMED))
		return;
	entry->key.address = key->address;
	entry->key.name = key->name;
	entry->key.sandbox = key->sandbox;
	__sync_lock_test_and_set(&entry->key.label, key->label);
}

/* Counts the first packet of a period. With no room for a meter, its destination is forgotten. */
INLINE void meter_open(__u32 index, const struct meter_key *key, __u32 size)
{
	struct meter_accounts *all = meter_accounts_get();

	if (!all)
		return;

	struct meter_account *account = &all->slots[bounded(index, MAX_SANDBOXES)];

	if (may_open_meter(all, account) &&
	    !bpf_map_update_elem(&meters, key, &blank, BPF_NOEXIST)) {
		__sync_fetch_and_add(&account->held, 1);
		__sync_fetch_and_add(&account->opened, 1);
		__sync_fetch_and_add(&all->opened, 1);
		meter_cache_claim(meter_cache_entry(all, key), key);
	}

	__u64 *sent = bpf_map_lookup_elem(&meters, key);

	if (sent)
		__sync_fetch_and_add(sent, size);
	else
		__sync_fetch_and_add(&account->unlisted, size);
}

GLOBAL int meter_add(__u32 index, const struct address *to, __u32 label, __u64 name, __u32 size)
{
	const struct settings *shared = settings_get();
	const struct slot *slot = slot_get(index);

	if (!shared || !slot || !to)
		return 0;

	struct meter_key key = { .address = *to,
		                 .name = name,
		                 .sandbox = slot->sandbox,
		                 .label = METER_IN_PERIOD(label, shared->meter_period) };
	__u64 *sent = meter_find(&key);

	if (sent)
		__sync_fetch_and_add(sent, size);
	else
		meter_open(index, &key, size);
	return 0;
}
