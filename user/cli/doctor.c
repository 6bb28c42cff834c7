/* postern doctor: tries each thing that Postern needs, and says how to get what is missing. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "dns/process.h"
#include "gateway/haproxy.h"
#include "kernel/probe.h"
#include "launch/launch.h"
#include "util/cgroup.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"

#define BTF "/sys/kernel/btf/vmlinux"
#define MAX_TEXT (1 << 20)
#define LOG_SEPARATOR " | " /* as programs_load() joins the verifier's lines */
#define VERIFIER_FIX                                                                               \
	"build Postern with another clang (make clean; make CLANG=clang-N), and report this "      \
	"message with the kernel's version"

static int check_root(struct error *error)
{
	AUTO_FREE char *path = xstrdup(getenv("PATH") ?: "/bin:/usr/bin");

	if (launch_is_inside())
		return fail(error, EPERM,
		            "this is inside a Postern sandbox, which has no way to root");
	if (!geteuid())
		return 0;
	for (char *rest = path, *directory; (directory = strsep(&rest, ":"));) {
		AUTO_FREE char *sudo = xasprintf("%s/sudo", directory);

		if (!access(sudo, X_OK))
			return 0;
	}
	return fail(error, EPERM, "this is not root, and there is no sudo on PATH");
}

static int check_version(struct error *error)
{
	struct utsname system = { 0 };
	int major, minor;

	if (uname(&system) < 0 || sscanf(system.release, "%d.%d", &major, &minor) != 2 ||
	    major < 6 || (major == 6 && minor < 1))
		return fail(error, ENOSYS, "this is Linux %s", system.release);
	return 0;
}

static int check_cgroup(struct error *error)
{
	AUTO_FREE char *root = NULL;
	int result = cgroup_root(&root, error);

	if (!result && faccessat(AT_FDCWD, root, W_OK, AT_EACCESS) < 0 && errno == EROFS)
		return fail(error, EROFS, "%s is mounted read-only", root);
	return result;
}

static int check_bpffs(struct error *error)
{
	AUTO_FREE char *known = NULL;

	if (file_read("/proc/filesystems", MAX_TEXT, &known, NULL) || !strstr(known, "\tbpf\n"))
		return fail(error, ENOSYS, "/proc/filesystems does not list bpf");
	return 0;
}

static int check_btf(struct error *error)
{
	return access(BTF, R_OK) < 0 ? fail(error, errno, "cannot read " BTF ": %m") : 0;
}

static int check_resolver(struct error *error)
{
	AUTO_FREE char *text = NULL;
	int result = file_read("/etc/resolv.conf", MAX_TEXT, &text, NULL);

	if (result)
		return fail(error, -result, "cannot read /etc/resolv.conf: %m");
	if (!text_starts_with(text, "nameserver") && !strstr(text, "\nnameserver"))
		return fail(error, ENOENT, "/etc/resolv.conf names no server");
	return 0;
}

/* A missing directory will be made, so its nearest existing ancestor must be writable. */
static int check_directory(const char *path, struct error *error)
{
	AUTO_FREE char *copy = xstrdup(path);

	for (char *nearest = copy;; nearest = dirname(nearest)) {
		AUTO_FREE char *inside = xasprintf("%s/.", nearest);

		if (!faccessat(AT_FDCWD, inside, W_OK, AT_EACCESS))
			return 0;
		if (errno != ENOENT || strlen(nearest) == 1)
			return fail(error, errno, "cannot write to %s: %m", path);
	}
}

static int check_directories(struct error *error)
{
	return check_directory(paths()->state, error) ?: check_directory(paths()->logs, error);
}

static int check_sandboxes(struct error *error)
{
	size_t orphans;
	int result = client_count_orphans(&orphans, error);

	return orphans ? fail(error, EOWNERDEAD, "%zu %s orphaned", orphans,
	                      orphans == 1 ? "sandbox is" : "sandboxes are")
	               : result;
}

static const struct check {
	const char *name, *need;
	int (*probe)(struct error *error);
	const char *fix;
	bool needs_root;
	bool optional;
	const char *effect; /* what is lost without this kernel feature */
} checks[] = {
	{ "root", "root, or sudo", check_root, .fix = "install sudo, or run Postern as root" },
	{ "kernel", "Linux 6.1 or later", check_version, .fix = "upgrade the kernel" },
	{ "cgroup2", "cgroup v2, unified or hybrid", check_cgroup,
	  .fix = "mount it writable: mount -t cgroup2 cgroup2 /sys/fs/cgroup" },
	{ "bpffs", "the BPF file system", check_bpffs,
	  .fix = "use a kernel built with CONFIG_BPF_SYSCALL" },
	{ "btf", "the kernel's BTF", check_btf,
	  .fix = "mount /sys, and use a kernel built with CONFIG_DEBUG_INFO_BTF" },
	{ "bpf", "loading the BPF programs", kernel_probe,
	  "keep CAP_BPF, CAP_NET_ADMIN and CAP_SYS_ADMIN (in a container: --privileged), on a "
	  "kernel built with CONFIG_CGROUP_BPF",
	  .needs_root = true },
	{ "confinement", "namespaces and seccomp", launch_probe,
	  "keep CAP_SYS_ADMIN, on a kernel built with CONFIG_PID_NS and CONFIG_SECCOMP_FILTER",
	  .needs_root = true },
	{ "jail", "an unprivileged resolver process", dns_process_probe,
	  "keep CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_SETUID, CAP_SETGID and CAP_SETPCAP, on a kernel "
	  "built with CONFIG_SECCOMP_FILTER",
	  .needs_root = true },
	{ "haproxy", "HAProxy, for request rules and secrets", haproxy_probe,
	  "install HAProxy 2.6 or later, built with OpenSSL and Lua, and the package "
	  "ca-certificates",
	  .needs_root = true, .optional = true },
	{ "resolver", "a resolver", check_resolver,
	  "add a nameserver line to /etc/resolv.conf, or dns.upstream to the policy",
	  .optional = true },
	{ "directories", "writable directories", check_directories,
	  "make it writable, or set POSTERN_DIR to a directory that is", .needs_root = true },
	{ "sandboxes", "a daemon in charge of every sandbox", check_sandboxes,
	  "run 'postern ls'; attach the targets of each orphaned sandbox again, or detach it",
	  .needs_root = true, .optional = true },
};

static json_t *examine(const struct check *check, bool *healthy)
{
	const char *status = "ok", *fix = NULL;
	struct error error = { "" };
	bool tried = !check->needs_root || !geteuid();
	int result = tried ? check->probe(&error) : 0;

	if (!tried) {
		status = "unknown";
		fix = "only root can try this: sudo postern doctor";
	} else if (result) {
		/* A missing kernel feature is only a warning, but a missing capability is an
		 * error. So is an orphan, once a daemon has found it. */
		bool optional = (check->optional && result != -EOWNERDEAD) ||
		                (check->effect && result != -EPERM);

		status = optional ? "warning" : "missing";
		fix = check->probe == kernel_probe && result == -ENOEXEC ? VERIFIER_FIX
		                                                         : check->fix;
		*healthy &= optional;
	}
	return json_pack("{s:s, s:s, s:s, s:o*, s:s*, s:s*}", "name", check->name, "need",
	                 check->need, "status", status, "problem",
	                 text_json(result && *error.text ? error.text : NULL), "effect",
	                 result ? check->effect : NULL, "fix", fix);
}

/* `text` may be NULL. A verifier log that it quotes is split into lines again. */
static void print_indented(const char *label, const char *text)
{
	if (!text)
		return;

	AUTO_FREE char *printable = text_printable(text);
	const char *line = printable;

	printf("         %s", label);
	for (const char *end; (end = strstr(line, LOG_SEPARATOR));
	     line = end + strlen(LOG_SEPARATOR))
		printf("%.*s\n           ", (int)(end - line), line);
	puts(line);
}

static void print_finding(const json_t *finding)
{
	printf("%-8s %s\n", json_text(finding, "status"), json_text(finding, "need"));
	print_indented("", json_text(finding, "problem"));
	print_indented("effect: ", json_text(finding, "effect"));
	print_indented("fix: ", json_text(finding, "fix"));
}

static json_t *examine_all(bool *healthy)
{
	json_t *findings = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
		json_array_append_new(findings, examine(&checks[i], healthy));
	for (const struct kernel_feature *feature = kernel_features; feature->name; feature++) {
		struct check check = {
			feature->name, feature->need,      feature->probe,
			feature->fix,  .needs_root = true, .effect = feature->effect
		};

		json_array_append_new(findings, examine(&check, healthy));
	}
	return findings;
}

static int doctor(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	AUTO(options_release) struct options options = { &command_doctor, .known = known };
	bool healthy = true;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind < argc)
		return command_misused(&command_doctor, "'%s' was not expected", argv[optind]);

	AUTO_JSON json_t *findings = examine_all(&healthy);

	for (size_t i = 0; !options.json && i < json_array_size(findings); i++)
		print_finding(json_array_get(findings, i));
	if (options.json) {
		AUTO_JSON json_t *all = json_pack("{s:b, s:O}", "ok", healthy, "checks", findings);

		print_json(all);
	}
	return healthy ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_doctor = {
	.name = "doctor",
	.summary = "check that this machine has what Postern needs",
	.help = "Usage: postern doctor [--json]\n\n"
		"Tries each thing that Postern needs, and says how to get what is missing.\n"
		"It changes nothing. Some things only root can try.\n\n"
		"The exit status is 1 if something needed is missing.\n",
	.run = doctor,
};
