#include "export/cursor.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>

#include "util/file.h"

#define MAX_SIZE 4096
#define FORMAT "{s:I, s:I, s:I}"
#define ADVICE "give --cursor a file in a folder that this user owns"

static int take_lock(struct cursor *cursor, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s.lock", cursor->path);
	AUTO_FREE char *folder = xstrdup(cursor->path);
	int result = directory_make(dirname(folder), 0750);

	if (!result)
		cursor->lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (cursor->lock < 0)
		return fail(error, -result ?: errno, "cannot make %s: %m; " ADVICE, path);
	if (!flock(cursor->lock, LOCK_EX | LOCK_NB))
		return 0;
	if (errno == EWOULDBLOCK)
		return fail(error, EBUSY,
		            "another exporter uses %s; stop it, or give this one its own --cursor",
		            cursor->path);
	return fail(error, errno, "cannot lock %s: %m", path);
}

static int load(const char *path, struct position *position, struct error *error)
{
	AUTO_FREE char *text = NULL;
	int result = file_read(path, MAX_SIZE, &text, NULL);

	if (result == -ENOENT || (!result && !*text))
		return 0;
	if (result && result != -EFBIG)
		return fail(error, -result, "cannot read %s: %m; " ADVICE, path);

	AUTO_JSON json_t *stored = result ? NULL : json_loads(text, 0, NULL);
	json_int_t seq, first, since;

	if (json_unpack(stored, FORMAT, "seq", &seq, "first", &first, "since", &since) || seq < 0 ||
	    first < 0 || since < 0)
		return fail(error, EBADMSG,
		            "%s is not a cursor; name another file, or remove it to send the "
		            "stored events again",
		            path);
	*position = (struct position){ seq, first, since };
	return 0;
}

int cursor_open(struct cursor *cursor, const char *path, __u64 since, struct error *error)
{
	*cursor = (struct cursor){ xstrdup(path), -1, { .since = since } };

	int result = take_lock(cursor, error) ?: load(path, &cursor->position, error);

	return result ?: cursor_store(cursor, cursor->position, error);
}

int cursor_store(struct cursor *cursor, struct position position, struct error *error)
{
	AUTO_JSON json_t *stored =
		json_pack(FORMAT, "seq", (json_int_t)position.seq, "first",
	                  (json_int_t)position.first, "since", (json_int_t)position.since);
	AUTO_FREE char *text = json_dumps(stored, JSON_COMPACT);
	int result = text ? file_replace(cursor->path, text, strlen(text)) : -ENOMEM;

	if (result)
		return fail(error, -result, "cannot write %s: %m", cursor->path);
	cursor->position = position;
	return 0;
}

void cursor_close(struct cursor *cursor)
{
	if (cursor->path)
		release_fd(&cursor->lock);
	free(TAKE(cursor->path));
}
