/* Macros and helpers that let one source compile for BPF and for the host, and pass the verifier
 * with any supported clang. docs/verifier.md says when to use each. */
#pragma once

#include <linux/types.h>
#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))

/* A program has 512 bytes of stack along its deepest call chain. A function that is not inlined
 * frees its stack frame when it returns. Linux 6.1 rounds each frame up to 32 bytes. */
#define OUTLINE static __attribute__((noinline, unused))

/* The verifier checks a global function once, by itself, and a static one again for each path that
 * calls it. In return, a global function must expect NULL for any pointer and cannot follow
 * pointers that it finds in memory, and the verifier assumes nothing about its return value. `weak`
 * stops the optimiser from assuming more than the verifier: otherwise it omits an unused argument,
 * or a test of the result that the function's body makes redundant. */
#ifdef __bpf__
#define GLOBAL __attribute__((weak, noinline))
#else
#define GLOBAL static inline
#endif

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BE16(value) __builtin_bswap16(value)
#define BE32(value) __builtin_bswap32(value)
#else
#define BE16(value) ((__u16)(value))
#define BE32(value) ((__u32)(value))
#endif

/* For memory that another CPU or the daemon may write concurrently. */
#define READ_ONCE(place) (*(const volatile __typeof__(place) *)&(place))

/* An optimisation barrier that returns `value`. The optimiser cannot drop the next test or mask as
 * redundant, nor apply it to a copy in another register. */
INLINE __u64 opaque(__u64 value)
{
#ifdef __bpf__
	asm volatile("" : "+r"(value));
#endif
	return value;
}

/* The verifier requires each field of a socket or a context to be read by itself, at a constant
 * offset. Without this barrier, the compiler would merge the reads of two branches. */
#define FIELD(place) ((__u32)opaque(READ_ONCE(place)))

/* Returns `value` modulo `limit`, a power of two, with a mask that the verifier always sees. Use it
 * for an array index, and for a program's return value that comes from a global function. */
INLINE __u64 bounded(__u64 value, __u64 limit)
{
	return opaque(opaque(value) & (limit - 1));
}

/* repeat() calls `step` until it stops, `limit` times at most. Linux 6.1 verifies the step once,
 * and 6.12 until its states repeat. So `context` should hold only pointers, which stay the same. */
enum {
	REPEAT_AGAIN,
	REPEAT_STOP,
};

#ifdef __bpf__
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define repeat(limit, step, context) bpf_loop(limit, step, context, 0)
#else
INLINE void repeat(__u32 limit, long (*step)(__u32 turn, void *context), void *context)
{
	for (__u32 turn = 0; turn < limit && step(turn, context) == REPEAT_AGAIN; turn++)
		;
}
#endif
