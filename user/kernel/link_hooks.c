#include "kernel/link_hooks.h"

#include <errno.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "kernel/netlink.h"
#include "kernel/netns.h"
#include "kernel/skeleton.h"

/* Not yet in the headers of Linux 6.1. */
#define TCX_INGRESS 46
#define ATTACH_FIRST (1 << 3)

#define FILTER_PRIORITY 1
#define FILTER_HANDLE 0x7057

struct job {
	int netns, device;
	struct link_hooks *hooks;
};

int link_hooks_route(struct error *error)
{
	const struct postern *skeleton = kernel_skeleton();
	int programs[DIRECTIONS] = { [FROM_GUEST] = bpf_program__fd(skeleton->progs.postern_from),
		                     [TO_GUEST] = bpf_program__fd(skeleton->progs.postern_to) };

	for (__u32 direction = 0; direction < DIRECTIONS; direction++)
		if (map_put(MAP_LINK_HOOKS, &direction, &programs[direction]))
			return fail(error, errno, "cannot install the link hooks: %m");
	return 0;
}

static int load_stub(enum direction direction, const __u32 constants[LINK_CONSTANTS])
{
	const struct bpf_insn jump[] = {
		{ BPF_LD | BPF_DW, BPF_REG_2, BPF_PSEUDO_MAP_FD, 0, map_fd(MAP_LINK_HOOKS) },
		{ 0 },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_3, 0, 0, direction },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_tail_call },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, TC_ACT_SHOT },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	struct bpf_insn code[2 * LINK_CONSTANTS + ARRAY_SIZE(jump)], *end = code;

	for (int i = 0; i < LINK_CONSTANTS; i++) {
		*end++ = (struct bpf_insn){ BPF_ALU | BPF_MOV, BPF_REG_2, 0, 0, constants[i] };
		*end++ = (struct bpf_insn){ BPF_STX | BPF_MEM | BPF_W, BPF_REG_1, BPF_REG_2,
			                    offsetof(struct __sk_buff, cb) + i * sizeof(__u32), 0 };
	}
	memcpy(end, jump, sizeof(jump));
	return bpf_prog_load(BPF_PROG_TYPE_SCHED_CLS, "postern_link", "Dual MIT/GPL", code,
	                     ARRAY_SIZE(code), NULL);
}

/* After any other error, the tcx call that follows fails by itself on a kernel without tcx. */
static bool has_tcx(int device)
{
	__u32 count = 0;

	return bpf_prog_query(device, TCX_INGRESS, 0, NULL, NULL, &count) != -EINVAL;
}

static int unless_absent(int result)
{
	return result == -ENOENT || result == -ENODEV ? 0 : result;
}

/* clsact */

/* tc also gives EINVAL for a qdisc or a filter chain that does not exist. */
static int unless_absent_in_tc(int result)
{
	return result == -EINVAL ? 0 : unless_absent(result);
}

static struct bpf_tc_hook clsact_hook(int device, enum direction direction)
{
	return (struct bpf_tc_hook){ .sz = sizeof(struct bpf_tc_hook),
		                     .ifindex = device,
		                     .attach_point = direction == FROM_GUEST ? BPF_TC_INGRESS
		                                                             : BPF_TC_EGRESS };
}

struct qdisc {
	int device;
	bool exists, one_way;
};

static int on_qdisc(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *info = mnl_nlmsg_get_payload(message);
	const struct nlattr *kind = netlink_find(message, sizeof(*info), TCA_KIND);
	struct qdisc *qdisc = context;

	if (kind && info->tcm_ifindex == qdisc->device && info->tcm_parent == TC_H_CLSACT) {
		qdisc->exists = true;
		qdisc->one_way = !strcmp(mnl_attr_get_str(kind), "ingress");
	}
	return MNL_CB_OK;
}

static int check_clsact(const struct job *job)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = FILTER_HANDLE, .priority = FILTER_PRIORITY);
	struct bpf_tc_hook hook = clsact_hook(job->device, FROM_GUEST);
	struct qdisc qdisc = { .device = job->device };
	struct netlink_request request;

	netlink_start(&request, RTM_GETQDISC, NLM_F_DUMP, sizeof(struct tcmsg));

	int result = netlink_route(job->netns, &request, on_qdisc, &qdisc);

	job->hooks->own_qdisc = !qdisc.exists;
	job->hooks->one_way = qdisc.one_way;
	if (result || !qdisc.exists)
		return result;
	return unless_absent_in_tc(bpf_tc_query(&hook, &filter) ?: -EEXIST);
}

static int attach_clsact(const struct job *job, enum direction direction)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = job->hooks->fds[direction],
	            .handle = FILTER_HANDLE, .priority = FILTER_PRIORITY,
	            .flags = job->hooks->replace ? BPF_TC_F_REPLACE : 0);
	struct bpf_tc_hook hook = clsact_hook(job->device, direction);

	if (direction == TO_GUEST && job->hooks->one_way)
		return 0;
	bpf_tc_hook_create(&hook);
	return bpf_tc_attach(&hook, &filter);
}

static int on_filter(const struct nlmsghdr *message, void *found)
{
	(void)message;
	*(bool *)found = true;
	return MNL_CB_OK;
}

static int has_filters(const struct job *job, __u32 side)
{
	struct netlink_request request;
	struct tcmsg *info = netlink_start(&request, RTM_GETTFILTER, NLM_F_DUMP, sizeof(*info));
	bool found = false;

	info->tcm_ifindex = job->device;
	info->tcm_parent = TC_H_MAKE(TC_H_CLSACT, side);
	return netlink_route(job->netns, &request, on_filter, &found) ?: found;
}

static int detach_filter(const struct job *job, enum direction direction)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = FILTER_HANDLE, .priority = FILTER_PRIORITY);
	struct bpf_tc_opts found = filter;
	struct bpf_tc_hook hook = clsact_hook(job->device, direction);
	int result = bpf_tc_query(&hook, &found);

	if (!result && found.prog_id == job->hooks->stubs[direction])
		result = bpf_tc_detach(&hook, &filter);
	return unless_absent_in_tc(result);
}

static int detach_clsact(const struct job *job)
{
	struct bpf_tc_hook hook = clsact_hook(job->device, FROM_GUEST);
	int result = detach_filter(job, FROM_GUEST) ?: detach_filter(job, TO_GUEST);

	if (result || !job->hooks->own_qdisc)
		return result;
	result = has_filters(job, TC_H_MIN_INGRESS) ?: has_filters(job, TC_H_MIN_EGRESS);
	if (result)
		return result < 0 ? result : 0;
	hook.attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS;
	return unless_absent_in_tc(bpf_tc_hook_destroy(&hook));
}

/* These run inside the device's namespace. */

/* Opens the stub that is attached, or gives -ENOENT. */
static int open_stub(int device, enum direction direction)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = FILTER_HANDLE, .priority = FILTER_PRIORITY);
	struct bpf_tc_hook hook = clsact_hook(device, direction);
	int result = has_tcx(device) ? kernel_find_attached(device, TCX_INGRESS + direction, 0)
	                             : unless_absent_in_tc(bpf_tc_query(&hook, &filter))
	                                       ?: bpf_prog_get_fd_by_id(filter.prog_id);

	return result == -ENODEV ? -ENOENT : result;
}

static int find_stubs(void *context)
{
	const struct job *job = context;

	for (int direction = 0; direction < DIRECTIONS; direction++) {
		AUTO_CLOSE int stub = open_stub(job->device, direction);
		struct bpf_prog_info info = { 0 };
		int result =
			stub < 0 ? stub
				 : bpf_obj_get_info_by_fd(stub, &info, &(__u32){ sizeof(info) });

		if (result && (result != -ENOENT || direction == FROM_GUEST))
			return result;
		job->hooks->stubs[direction] = info.id;
	}
	return 0;
}

static int attach_tcx(const struct job *job, enum direction direction)
{
	AUTO_CLOSE int old = job->hooks->replace ? open_stub(job->device, direction) : -ENOENT;
	LIBBPF_OPTS(bpf_prog_attach_opts, options, .flags = old < 0 ? ATTACH_FIRST : BPF_F_REPLACE,
	            .replace_prog_fd = old < 0 ? 0 : old);

	if (old < 0 && old != -ENOENT)
		return old;
	return bpf_prog_attach_opts(job->hooks->fds[direction], job->device,
	                            TCX_INGRESS + direction, &options);
}

static int check_unguarded(void *context)
{
	const struct job *job = context;

	if (!has_tcx(job->device))
		return check_clsact(job);

	AUTO_CLOSE int attached = kernel_find_attached(job->device, TCX_INGRESS, 0);

	return attached >= 0 ? -EEXIST : attached == -ENOENT ? 0 : attached;
}

/* FROM_GUEST is attached last, so its presence shows that both hooks are there. */
static int attach(void *context)
{
	const struct job *job = context;
	int result = 0;

	for (int direction = DIRECTIONS - 1; !result && direction >= 0; direction--)
		result = has_tcx(job->device) ? attach_tcx(job, direction)
		                              : attach_clsact(job, direction);
	return result;
}

static int detach(void *context)
{
	const struct job *job = context;
	int result = 0;

	if (!has_tcx(job->device))
		return detach_clsact(job);
	for (int direction = 0; !result && direction < DIRECTIONS; direction++) {
		AUTO_CLOSE int stub = bpf_prog_get_fd_by_id(job->hooks->stubs[direction]);

		result = unless_absent(
			stub < 0 ? stub
				 : bpf_prog_detach2(stub, job->device, TCX_INGRESS + direction));
	}
	return result;
}

static void close_stubs(struct link_hooks *hooks)
{
	for (int direction = 0; direction < DIRECTIONS; direction++)
		release_fd(&hooks->fds[direction]);
}

int link_hooks_prepare(int netns, int device, const __u32 constants[LINK_CONSTANTS], bool replace,
                       struct link_hooks *hooks)
{
	*hooks = (struct link_hooks){ .fds = { -1, -1 }, .replace = replace };

	int result = netns_within(netns, check_unguarded, &(struct job){ netns, device, hooks });

	if (replace && result == -EEXIST)
		result = 0;
	for (int direction = 0; !result && direction < DIRECTIONS; direction++) {
		struct bpf_prog_info info = { 0 };
		int fd = hooks->fds[direction] = load_stub(direction, constants);

		result = fd < 0 ? fd : bpf_obj_get_info_by_fd(fd, &info, &(__u32){ sizeof(info) });
		hooks->stubs[direction] = info.id;
	}
	if (result)
		close_stubs(hooks);
	return result;
}

int link_hooks_attach(int netns, int device, struct link_hooks *hooks)
{
	int result = netns_within(netns, attach, &(struct job){ netns, device, hooks });

	close_stubs(hooks);
	return result;
}

int link_hooks_detach(int netns, int device, struct link_hooks *hooks)
{
	close_stubs(hooks);
	return netns < 0 ? 0 : netns_within(netns, detach, &(struct job){ netns, device, hooks });
}

/* Reads back what load_stub() wrote. */
static int read_stub(__u32 id, __u32 constants[LINK_CONSTANTS], __u32 *map)
{
	AUTO_CLOSE int stub = bpf_prog_get_fd_by_id(id);
	struct bpf_insn code[8 * LINK_CONSTANTS] = { 0 };
	struct bpf_prog_info info = { .xlated_prog_len = sizeof(code),
		                      .xlated_prog_insns = (uintptr_t)code,
		                      .nr_map_ids = 1,
		                      .map_ids = (uintptr_t)map };
	int result =
		stub < 0 ? stub : bpf_obj_get_info_by_fd(stub, &info, &(__u32){ sizeof(info) });
	int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(code) && count < LINK_CONSTANTS; i++)
		if (code[i].code == (BPF_ALU | BPF_MOV) && code[i].dst_reg == BPF_REG_2)
			constants[count++] = code[i].imm;
	return result ?: count == LINK_CONSTANTS ? 0 : -ENOENT;
}

int link_hooks_identify(int netns, int device, struct link_identity *identity)
{
	struct link_hooks hooks = { .fds = { -1, -1 } };
	__u32 constants[LINK_CONSTANTS] = { 0 }, map = 0;
	struct bpf_map_info ours = { 0 };
	int result = netns_within(netns, find_stubs, &(struct job){ netns, device, &hooks });

	result = result ?: read_stub(hooks.stubs[FROM_GUEST], constants, &map);
	result = result
	                 ?: bpf_obj_get_info_by_fd(map_fd(MAP_LINK_HOOKS), &ours,
	                                           &(__u32){ sizeof(ours) });
	*identity = (struct link_identity){ hooks, constants[LINK_SLOT], constants[LINK_SANDBOX],
		                            map == ours.id };
	return result;
}

static int stub_exists(__u32 id)
{
	AUTO_CLOSE int stub = bpf_prog_get_fd_by_id(id);

	return stub >= 0 ? 1 : stub == -ENOENT ? 0 : stub;
}

int link_hooks_exist(const struct link_hooks *hooks)
{
	return stub_exists(hooks->stubs[FROM_GUEST]);
}

int link_hooks_linger(const struct link_hooks *hooks)
{
	return link_hooks_exist(hooks) ?: stub_exists(hooks->stubs[TO_GUEST]);
}

static int attach_ingress(void *context)
{
	const struct job *job = context;

	return has_tcx(job->device) ? attach_tcx(job, FROM_GUEST) : attach_clsact(job, FROM_GUEST);
}

int link_hooks_attach_back(int netns, int device)
{
	struct link_hooks hooks = { .fds[FROM_GUEST] = bpf_program__fd(
					    kernel_skeleton()->progs.postern_back) };

	return netns_within(netns, attach_ingress, &(struct job){ netns, device, &hooks });
}
