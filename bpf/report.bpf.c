/* report(): records an event for the daemon. The first event with a given key creates a tally and
 * goes into a ring buffer. Its repeats only increment the tally. */
#include "common.h"

/* The rate limit: how many uncollected tallies of one outcome a sandbox may have. The lower limit
 * applies while the ring or the map is more than half full. */
#define MAX_TALLIES 512
#define MAX_TALLIES_CROWDED 4

static struct tally *tally_open(struct slot *slot, const struct tally_key *key,
                                const struct process *process, const union name *name)
{
	const struct settings *shared = settings_get();
	bool crowded = !shared || shared->tallies_crowded ||
	               bpf_ringbuf_query(&tally_ring, BPF_RB_AVAIL_DATA) > TALLY_RING_SIZE / 2;
	__s32 *waiting = &slot->tallies[bounded(key->outcome, OUTCOME_COUNT)];

	if (*waiting >= (crowded ? MAX_TALLIES_CROWDED : MAX_TALLIES))
		return NULL;

	struct tally_key *record = bpf_ringbuf_reserve(&tally_ring, sizeof(*record), 0);

	if (!record)
		return NULL;

	bool first = !bpf_map_update_elem(&tallies, key, &blank, BPF_NOEXIST);
	struct tally *tally = bpf_map_lookup_elem(&tallies, key);

	if (!first || !tally) {
		bpf_ringbuf_discard(record, 0);
		return tally;
	}
	__sync_fetch_and_add(waiting, 1);
	tally->time = bpf_ktime_get_boot_ns();
	if (process)
		tally->process = *process;
	if (name)
		tally->name = *name;
	*record = *key;
	bpf_ringbuf_submit(record, 0);
	return tally;
}

GLOBAL int report(const struct decision *decision, const struct process *process,
                  const union name *name)
{
	const struct settings *shared = settings_get();
	struct slot *slot = decision ? slot_get(decision->slot) : NULL;

	if (!shared || !slot)
		return true;
	if (decision->verdict.internal)
		return false;

	struct tally_key key = tally_key_of(decision, process);

	key.sandbox = slot->sandbox;
	key.window = shared->window;

	struct tally *tally =
		bpf_map_lookup_elem(&tallies, &key) ?: tally_open(slot, &key, process, name);

	__sync_fetch_and_add(
		tally ? &tally->count : &slot->lost[bounded(key.outcome, OUTCOME_COUNT)], 1);
	if (!tally)
		slot_mark_dirty(decision->slot);
	return verdict_blocks(&decision->verdict, decision->question.word);
}
