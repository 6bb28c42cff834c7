#include "util/paths.h"

#include <unistd.h>

#include "util/alloc.h"

char *path_absolute(const char *path)
{
	AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);

	return here ? xasprintf("%s/%s", here, path) : xstrdup(path);
}

const struct paths *paths(void)
{
	static struct paths known;

	if (known.state)
		return &known;

	const char *moved = getenv("POSTERN_DIR");

	if (moved && *moved) {
		known.state = known.logs = path_absolute(moved);
		known.pins = xasprintf("%s/bpf", known.state);
		known.ca = xasprintf("%s/ca", known.state);
	} else {
		known.ca = "/etc/postern/ca";
		known.state = "/run/postern";
		known.logs = "/var/log/postern";
		known.pins = "/sys/fs/bpf/postern";
	}
	known.socket = xasprintf("%s/postern.sock", known.state);
	known.trust = xasprintf("%s/trust", known.state);
	known.lock = xasprintf("%s/start.lock", known.state);
	known.log = xasprintf("%s/events.jsonl", known.logs);
	known.daemon_log = xasprintf("%s/daemon.log", known.logs);
	return &known;
}
