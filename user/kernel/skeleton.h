/* The libbpf skeleton that bpftool generates. It is private to user/kernel/. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "kernel/kernel.h"

#include <postern.skel.h>

struct postern *kernel_skeleton(void);

/* Opens the program of any Postern on one hook of a cgroup or a device. Only -ENOENT means that
 * there is none. */
int kernel_find_attached(int target, enum bpf_attach_type type, __u32 flags);
