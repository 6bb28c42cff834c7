/* Which BPF helpers the running kernel offers. */
#pragma once

#include <stdbool.h>

/* False if the kernel withholds bpf_probe_read_kernel, as lockdown in confidentiality mode does.
 * The programs still enforce then, but a daemon in a PID namespace learns no process ids. Needs
 * nothing loaded, but the answer holds only for a caller with the rights to load the programs. */
bool programs_can_read_kernel(void);
