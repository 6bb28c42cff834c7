/* The generated skeleton, for this module alone. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "kernel/kernel.h"

#include <postern.skel.h>

struct postern *kernel_skeleton(void);
