#include "container/podman_db.h"

#include <errno.h>
#include <sqlite3.h>
#include <unistd.h>

#include "container/bolt.h"

#define BUSY_TIMEOUT_MS 30000
#define ADVICE                                                                                     \
	"start the container without Postern's hook or runtime, and use 'postern attach "          \
	"--container'"

struct row {
	char *config, *state;
};

static void release_row(struct row *row)
{
	free(row->config);
	free(row->state);
}

static int read_sqlite(const char *path, const char *id, struct row *found, struct error *error)
{
	static const char query[] =
		"SELECT ContainerConfig.JSON, ContainerState.JSON "
		"FROM ContainerConfig JOIN ContainerState USING (ID) WHERE ID = ?";
	sqlite3 *database = NULL;
	sqlite3_stmt *row = NULL;
	int result = -ENOENT;

	if (access(path, F_OK) && errno == ENOENT)
		return result;

	int status = sqlite3_open_v2(path, &database, SQLITE_OPEN_READONLY, NULL);

	status = status ?: sqlite3_busy_timeout(database, BUSY_TIMEOUT_MS);
	status = status ?: sqlite3_prepare_v2(database, query, -1, &row, NULL);
	status = status ?: sqlite3_bind_text(row, 1, id, -1, SQLITE_STATIC);
	status = status ?: sqlite3_step(row);
	if (status == SQLITE_ROW) {
		found->config = xstrdup((const char *)sqlite3_column_text(row, 0) ?: "");
		found->state = xstrdup((const char *)sqlite3_column_text(row, 1) ?: "");
		result = 0;
	} else if (status != SQLITE_DONE) {
		result = fail(error, EIO, "cannot read Podman's database %s: %s; " ADVICE, path,
		              sqlite3_errmsg(database));
	}
	sqlite3_finalize(row);
	sqlite3_close(database);
	return result;
}

static int read_bolt(const char *path, const char *id, struct row *found, struct error *error)
{
	AUTO(bolt_release) struct bolt bolt;
	int result = bolt_open(&bolt, path);

	result = result
	                 ?: bolt_get(&bolt, (const char *[]){ "ctr", id, "config", NULL },
	                             &found->config);
	result = result
	                 ?: bolt_get(&bolt, (const char *[]){ "ctr", id, "state", NULL },
	                             &found->state);
	if (result && result != -ENOENT)
		return fail(error, -result, "cannot read Podman's database %s: %m; " ADVICE, path);
	return result;
}

int podman_db_read(const char *id, const char *bundle, json_t **config, json_t **state,
                   struct error *error)
{
	/* The bundle is STORAGE/DRIVER-containers/ID/userdata. */
	AUTO_FREE char *sqlite = xasprintf("%s/../../../db.sql", bundle);
	AUTO_FREE char *bolt = xasprintf("%s/../../../libpod/bolt_state.db", bundle);
	AUTO(release_row) struct row row = { 0 };
	int result = read_sqlite(sqlite, id, &row, error);

	if (result == -ENOENT)
		result = read_bolt(bolt, id, &row, error);
	if (result == -ENOENT)
		return fail(
			error, ENOENT,
			"cannot read the container's labels, since neither %s nor %s has it; if "
			"Podman's database is elsewhere, make a symbolic link to it there",
			sqlite, bolt);
	if (result)
		return result;
	*config = json_loads(row.config, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
	*state = json_loads(row.state, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
	if (!*config || !*state)
		return fail(error, EBADMSG,
		            "cannot parse Podman's record of the container; " ADVICE);
	return 0;
}
