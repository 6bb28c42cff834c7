#include "kernel/programs.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "kernel/helpers.h"
#include "util/process.h"

/* libbpf prints the verifier's log of a rejected program between these markers. Postern lets libbpf
 * own the log's buffer, because libbpf enlarges it until the whole log fits. With a fixed buffer,
 * Linux 6.1 would cut off the end. */
#define LOG_START "-- BEGIN PROG LOAD LOG --\n"
#define LOG_END "-- END PROG LOAD LOG --"

#define MAX_QUOTED_LINE 160
#define LINE_SEPARATOR " | "

/* This is global because libbpf's print callback takes no context argument. */
static struct load_failure {
	char program[BPF_OBJ_NAME_LEN];
	char last_lines[560]; /* leaves room in a `struct error` for what callers add */
} load_failure;

/* Joins as many of the log's last lines as fit. Modifies `log`. */
static void keep_last_lines(char *log)
{
	char *kept = load_failure.last_lines;

	for (char *line = NULL; line != log;) {
		char *newline = strrchr(log, '\n');

		line = newline ? newline + 1 : log;

		AUTO_FREE char *longer = xasprintf("%.*s%s%s", MAX_QUOTED_LINE, line,
		                                   *line && *kept ? LINE_SEPARATOR : "", kept);

		if (strlen(longer) >= sizeof(load_failure.last_lines))
			return;
		memcpy(kept, longer, strlen(longer) + 1);
		if (newline)
			*newline = '\0';
	}
}

static int on_libbpf_message(enum libbpf_print_level level, const char *format, va_list arguments)
{
	if (level != LIBBPF_WARN)
		return 0;

	AUTO_FREE char *message = xvasprintf(format, arguments);
	char *start = strstr(message, LOG_START), *end = start ? strstr(start, LOG_END) : NULL;

	if (getenv("POSTERN_DEBUG"))
		fputs(message, stderr);
	if (end && sscanf(message, "libbpf: prog '%15[^']", load_failure.program) == 1) {
		*end = '\0';
		keep_last_lines(start + strlen(LOG_START));
	}
	return 0;
}

int programs_open(struct postern **skeleton, struct error *error)
{
	libbpf_set_print(on_libbpf_message);
	*skeleton = postern__open();
	return *skeleton ? 0 : fail(error, errno, "cannot open the BPF programs: %m");
}

/* Without CAP_PERFMON, the verifier applies stricter rules, which the programs do not meet. */
static bool has_perfmon(void)
{
	return process_is_capable(getpid(), CAP_PERFMON) ||
	       process_is_capable(getpid(), CAP_SYS_ADMIN);
}

static int fail_with_verifier_log(const struct postern *skeleton, struct error *error)
{
	const volatile __u8 *clang = skeleton->rodata->clang_version;
	struct utsname system = { 0 };

	uname(&system);
	return fail(error, ENOEXEC,
	            "the verifier of Linux %s refused the BPF program %s, built by clang %d.%d.%d. "
	            "Build Postern with another clang, and report this; POSTERN_DEBUG=1 shows the "
	            "whole log. It ends: %s",
	            system.release, load_failure.program, clang[0], clang[1], clang[2],
	            load_failure.last_lines);
}

int programs_load(struct postern *skeleton, struct error *error)
{
	skeleton->rodata->can_read_kernel = programs_can_read_kernel();
	load_failure = (struct load_failure){ 0 };

	int result = postern__load(skeleton);

	if (!result)
		return 0;
	if (result == -EPERM || !has_perfmon())
		return fail(error, EPERM,
		            "no right to load BPF programs; run Postern as root, with CAP_BPF, "
		            "CAP_PERFMON and CAP_NET_ADMIN, outside any filter of system calls");
	if (*load_failure.program && result != -ENOMEM)
		return fail_with_verifier_log(skeleton, error);
	return fail(
		error, -result,
		"the kernel refused the BPF programs: %m. Postern needs Linux 6.1 or later, with "
		"CONFIG_CGROUP_BPF and CONFIG_DEBUG_INFO_BTF; POSTERN_DEBUG=1 shows more");
}
