/* The combined stack of a loaded program, as Linux 6.1 counts it. It is read from the instructions,
 * so the figure is the same on a kernel that counts more leniently. */
#pragma once

#include "support/policies.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/param.h>

#define FRAME_GRANULARITY 32 /* and the least that a function takes */
#define MAX_FUNCTIONS 256

/* A chain of calls. */
struct stack {
	int bytes;
	char chain[256];
};

struct code {
	const struct bpf_insn *insns;
	size_t insn_count;
	size_t starts[MAX_FUNCTIONS + 1]; /* of each function, and then the end */
	const char *names[MAX_FUNCTIONS];
};

/* The function that an instruction calls, or takes the address of for a callback. Zero if none. */
static size_t callee_of(const struct code *code, size_t at)
{
	const struct bpf_insn *insn = &code->insns[at];
	bool calls = insn->code == (BPF_JMP | BPF_CALL) && insn->src_reg == BPF_PSEUDO_CALL;
	bool refers = insn->code == (BPF_LD | BPF_IMM | BPF_DW) && insn->src_reg == BPF_PSEUDO_FUNC;

	return calls || refers ? at + 1 + insn->imm : 0;
}

/* How far below the frame pointer an instruction reaches. To take an address there, clang copies
 * the frame pointer and adds to the copy at once. */
static int frame_reach(const struct bpf_insn *insn)
{
	switch (BPF_CLASS(insn->code)) {
	case BPF_LDX:
		return insn->src_reg == BPF_REG_10 ? -insn->off : 0;
	case BPF_ST:
	case BPF_STX:
		return insn->dst_reg == BPF_REG_10 ? -insn->off : 0;
	case BPF_ALU64:
		if (insn->src_reg != BPF_REG_10)
			return 0;
		assert_int_equal(insn[1].code, BPF_ALU64 | BPF_ADD | BPF_K);
		assert_int_equal(insn[1].dst_reg, insn->dst_reg);
		return -insn[1].imm;
	default:
		return 0;
	}
}

static struct stack deepest_stack(const struct code *code, size_t start)
{
	struct stack below = { 0 }, stack;
	size_t function = 0;
	int frame = 1;

	while (code->starts[function] != start)
		function++;
	for (size_t at = start; at < code->starts[function + 1]; at++) {
		size_t callee = callee_of(code, at);
		struct stack other = callee ? deepest_stack(code, callee) : below;

		frame = MAX(frame, frame_reach(&code->insns[at]));
		if (other.bytes > below.bytes)
			below = other;
	}
	stack.bytes = roundup(frame, FRAME_GRANULARITY) + below.bytes;
	snprintf(stack.chain, sizeof(stack.chain), " %.40s:%d%.200s", code->names[function], frame,
	         below.chain);
	return stack;
}

/* Returns their number. */
static size_t find_functions(struct code *code)
{
	size_t count = 0;

	for (size_t start = 0, next; start < code->insn_count; start = next) {
		assert_true(count < MAX_FUNCTIONS);
		code->starts[count++] = start;
		next = code->insn_count;
		for (size_t at = 0; at < code->insn_count; at++)
			if (callee_of(code, at) > start)
				next = MIN(next, callee_of(code, at));
	}
	code->starts[count] = code->insn_count;
	return count;
}

static struct stack program_stack(const struct bpf_program *program, const struct btf *btf)
{
	struct code code = { .insns = bpf_program__insns(program),
		             .insn_count = bpf_program__insn_cnt(program) };
	struct bpf_func_info functions[MAX_FUNCTIONS];
	struct bpf_prog_info info = { .func_info = (__u64)functions,
		                      .func_info_rec_size = sizeof(*functions),
		                      .nr_func_info = MAX_FUNCTIONS };

	assert_int_equal(
		bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &(__u32){ sizeof(info) }),
		0);
	assert_int_equal(find_functions(&code), info.nr_func_info);
	for (__u32 i = 0; i < info.nr_func_info; i++)
		code.names[i] = btf__name_by_offset(
			btf, btf__type_by_id(btf, functions[i].type_id)->name_off);
	return deepest_stack(&code, 0);
}
