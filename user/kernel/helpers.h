/* Which BPF helpers the running kernel offers. */
#pragma once

#include <stdbool.h>

/* False if the kernel withholds bpf_probe_read_kernel, as lockdown in confidentiality mode does.
 * The programs still enforce then, but a daemon in a PID namespace learns no process ids. Needs
 * nothing loaded. True for a caller that may load no program at all. */
bool programs_can_read_kernel(void);
