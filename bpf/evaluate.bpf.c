/* evaluate(): runs the gate and the decision function over the BPF maps. */
#include "common.h"
#include "shared/decide.h"

#define UNUSED __attribute__((unused))

/* The look-ups use the maps directly. This struct has a member only because the verifier needs a
 * size for what a global function's argument points to. */
struct tables {
	char unused;
};

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* For the loader, which names the compiler if the verifier refuses a program. */
const volatile __u8 clang_version[] = { __clang_major__, __clang_minor__, __clang_patchlevel__ };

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

/* Returns false if the sandbox's word changed during the evaluation. */
INLINE bool evaluate_once(struct decision *decision, const struct slot *slot)
{
	struct question *question = &decision->question;

	question->now = bpf_ktime_get_boot_ns();
	question->word = READ_ONCE(slot->word);
	if (gate_shut(slot, question->word, question->now, &decision->verdict))
		return true;
	decide_from_maps(NULL, decision);
	if (question->word & WORD_JOB)
		allow_inside_job(decision, slot->sandbox);
	return question->word == READ_ONCE(slot->word);
}

/* The daemon deletes a policy's entries as soon as it has stored the next word. So, as with a
 * seqlock, a verdict counts only if the word is the same before and after the evaluation. */
#define EVALUATE_ATTEMPTS 4
GLOBAL int evaluate(struct decision *decision)
{
	if (!decision)
		return 0;

	const struct slot *slot = slot_get(decision->slot);

	for (int attempt = 0; slot && attempt < EVALUATE_ATTEMPTS; attempt++)
		if (evaluate_once(decision, slot))
			return 0;
	decision->verdict = (struct verdict){ 0 };
	return 0;
}

/* Lets the daemon ask for the verdict that the hooks would give. This program is never attached:
 * the daemon runs it with BPF_PROG_TEST_RUN, and the packet data is a `struct decision`. */
SEC("tc")
int postern_decide(struct __sk_buff *skb)
{
	struct decision decision;

	if (bpf_skb_load_bytes(skb, 0, &decision, sizeof(decision)))
		return false;
	evaluate(&decision);
	return !bpf_skb_store_bytes(skb, 0, &decision, sizeof(decision), 0);
}
