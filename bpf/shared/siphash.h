/* SipHash-1-3 over whole 64-bit words. The key is secret, so a sandbox cannot find a name that
 * collides with an allowed one. This header also compiles for the host. */
#pragma once

#include "shared/portable.h"
#include "shared/postern.h"

struct siphash {
	__u64 a, b, c, d;
};

INLINE __u64 siphash_rotate(__u64 word, int bits)
{
	return word << bits | word >> (64 - bits);
}

INLINE void siphash_round(struct siphash *state)
{
	state->a += state->b;
	state->c += state->d;
	state->b = siphash_rotate(state->b, 13) ^ state->a;
	state->d = siphash_rotate(state->d, 16) ^ state->c;
	state->a = siphash_rotate(state->a, 32) + state->d;
	state->c += state->b;
	state->b = siphash_rotate(state->b, 17) ^ state->c;
	state->d = siphash_rotate(state->d, 21) ^ state->a;
	state->c = siphash_rotate(state->c, 32);
}

INLINE void siphash_start(struct siphash *state, const __u64 key[2])
{
	state->a = key[0] ^ 0x736f6d6570736575;
	state->b = key[1] ^ 0x646f72616e646f6d;
	state->c = key[0] ^ 0x6c7967656e657261;
	state->d = key[1] ^ 0x7465646279746573;
}

INLINE void siphash_add(struct siphash *state, __u64 word)
{
	state->d ^= word;
	siphash_round(state);
	state->a ^= word;
}

/* Never returns zero, which stands for "none" wherever a hash is stored. */
INLINE __u64 siphash_finish(struct siphash *state)
{
	state->c ^= 0xff;
	for (int i = 0; i < 3; i++)
		siphash_round(state);
	return (state->a ^ state->b ^ state->c ^ state->d) ?: 1;
}

INLINE __u64 siphash_name(const __u64 key[2], const union name *name)
{
	struct siphash state;

	siphash_start(&state, key);
	for (int i = 0; i < NAME_SIZE / 8 && name->words[i]; i++)
		siphash_add(&state, name->words[i]);
	return siphash_finish(&state);
}
