#include "kernel/programs.h"

#include <errno.h>

#include "kernel/helpers.h"

static int print_warnings(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_WARN && getenv("POSTERN_DEBUG") ? vfprintf(stderr, format, arguments)
	                                                       : 0;
}

int programs_open(struct postern **skeleton, struct error *error)
{
	libbpf_set_print(print_warnings);
	*skeleton = postern__open();
	return *skeleton ? 0 : fail(error, errno, "cannot open the BPF programs: %m");
}

int programs_load(struct postern *skeleton, struct error *error)
{
	skeleton->rodata->can_read_kernel = programs_can_read_kernel();

	int result = postern__load(skeleton);

	if (result == -EPERM)
		return fail(error, EPERM,
		            "no right to load BPF programs; run Postern as root, with CAP_BPF, "
		            "CAP_PERFMON and CAP_NET_ADMIN, outside any filter of system calls");
	if (result)
		return fail(error, -result,
		            "the kernel refused the BPF programs: %m. Postern needs Linux 6.1 or "
		            "later, with CONFIG_CGROUP_BPF and CONFIG_DEBUG_INFO_BTF; "
		            "POSTERN_DEBUG=1 shows more");
	return 0;
}
