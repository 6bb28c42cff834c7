/* The decision function over the maps. */
#include "decide.h"
#include "shared.h"

#define UNUSED __attribute__((unused))

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static const struct prefix *tables_prefix(UNUSED const struct tables *tables,
                                          const struct prefix_key *key)
{
	return bpf_map_lookup_elem(&prefixes, key);
}

static const struct class_page *tables_page(UNUSED const struct tables *tables, __u64 id)
{
	return bpf_map_lookup_elem(&pages, &id);
}

static struct learned *tables_learned(UNUSED const struct tables *tables,
                                      const struct learned_key *key)
{
	return bpf_map_lookup_elem(&learned, key);
}

static bool tables_own_address(UNUSED const struct tables *tables, const struct address *address)
{
	return bpf_map_lookup_elem(&own_addresses, address);
}

__noinline int judge_once(struct ruling *ruling)
{
	if (!ruling)
		return true;

	struct question *question = &ruling->question;
	const struct slot *slot = slot_get(ruling->slot);

	ruling->verdict = (struct verdict){ 0 };
	if (!slot)
		return true;
	question->now = bpf_ktime_get_boot_ns();
	question->word = READ_ONCE(slot->word);
	if (gate_shut(slot, question->word, question->now, &ruling->verdict))
		return true;
	decide(NULL, question, &ruling->verdict);
	return question->word == READ_ONCE(slot->word);
}

/* Lets the daemon ask what the hooks would say. It is never attached: the "packet" is a ruling. */
SEC("tc")
int postern_judge(struct __sk_buff *skb)
{
	struct ruling ruling;

	if (bpf_skb_load_bytes(skb, 0, &ruling, sizeof(ruling)))
		return false;
	judge(&ruling);
	return !bpf_skb_store_bytes(skb, 0, &ruling, sizeof(ruling), 0);
}
