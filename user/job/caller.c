#include "job/caller.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "util/process.h"

int caller_exec_sudo(char **argv, struct error *error)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	size_t count = 0;

	if (!program)
		return fail(error, errno, "cannot find this program's own file: %m");
	while (argv[count])
		count++;

	AUTO_FREE char **words = xalloc((count + 4) * sizeof(*words));

	memcpy(words, (char *[]){ "sudo", "--", program }, 3 * sizeof(*words));
	memcpy(words + 3, argv, count * sizeof(*words));
	execvp(words[0], words);
	return fail(error, errno, "'postern job' needs root, and cannot run sudo: %m");
}

/* The outermost sudo above this process, whose `pid` is zero if there is none. To run a command on
 * a pseudo-terminal, sudo forks a second process. */
static struct credentials find_sudo(void)
{
	struct credentials sudo = { .parent = getppid() }, next;

	while (process_runs_sudo(sudo.parent) && !process_credentials(sudo.parent, &next) &&
	       next.pid)
		sudo = next;
	return sudo;
}

pid_t caller_pid(void)
{
	struct credentials sudo = find_sudo();

	return sudo.pid ? sudo.parent : getpid();
}

char *caller_variable(const char *name)
{
	const char *own = getenv(name);
	pid_t sudo = find_sudo().pid;

	return own ? xstrdup(own) : sudo ? process_variable(sudo, name) : NULL;
}

int caller_open(const char *path, int flags, struct error *error)
{
	const char *uid = getenv("SUDO_UID"), *gid = getenv("SUDO_GID");

	if (uid && gid) {
		setfsgid(strtoul(gid, NULL, 10));
		setfsuid(strtoul(uid, NULL, 10));
	}

	int fd = open(path, flags | O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	int result = fd < 0 ? fail(error, errno, "cannot write to %s: %m", path) : fd;

	setfsuid(geteuid());
	setfsgid(getegid());
	return result;
}
