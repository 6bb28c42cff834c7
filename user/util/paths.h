/* The paths of Postern's files. POSTERN_DIR moves them all into one directory. */
#pragma once

struct paths {
	const char *state;  /* a directory, which holds the next two and the sandboxes' records */
	const char *socket; /* the API */
	const char *lock;   /* held while a daemon is started on demand, and while it exits */
	const char *pins;   /* a directory in bpffs */
	const char *logs;   /* a directory, which holds the next two */
	const char *log;    /* the events */
	const char *daemon_log; /* standard error of a daemon that was started on demand */
	const char *ca;         /* a directory: the host's own CA */
	const char *trust; /* a directory that exists only for a command of `run`: what it trusts */
};

/* All are absolute. */
const struct paths *paths(void);

/* The path as seen from the root, with symbolic links left as they are. The caller frees it. */
char *path_absolute(const char *path);
