#include "kernel/helpers.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "util/alloc.h"

/* This loads its own probe instead of calling libbpf_probe_bpf_helper(). libbpf 1.1 looks for words
 * in the verifier's log that newer kernels no longer use, and then reports every helper as
 * present. */
bool programs_can_read_kernel(void)
{
	/* bpf_probe_read_kernel(frame - 8, 8, NULL); return 0; */
	const struct bpf_insn program[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_X,
		  .dst_reg = BPF_REG_1,
		  .src_reg = BPF_REG_10 },
		{ .code = BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_1, .imm = -8 },
		{ .code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_2, .imm = 8 },
		{ .code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_3 },
		{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel },
		{ .code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_0 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	AUTO_CLOSE int fd = bpf_prog_load(BPF_PROG_TYPE_CGROUP_SOCK, NULL, "GPL", program,
	                                  ARRAY_SIZE(program), NULL);

	return fd != -EINVAL;
}
