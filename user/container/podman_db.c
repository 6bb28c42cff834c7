#include "container/podman_db.h"

#include <errno.h>
#include <sqlite3.h>
#include <unistd.h>

#include "util/text.h"

#define BUSY_TIMEOUT_MS 30000

static const char query[] = "SELECT ContainerConfig.JSON, ContainerState.JSON "
			    "FROM ContainerConfig JOIN ContainerState USING (ID) WHERE ID = ?";

static json_t *column(sqlite3_stmt *row, int index)
{
	return json_loads((const char *)sqlite3_column_text(row, index) ?: "",
	                  JSON_DECODE_INT_AS_REAL, NULL);
}

/* As in the resolv.conf that Podman writes, --dns-search replaces the networks' search list. */
static void note_networks(struct container *container, json_t *networks, bool with_search)
{
	const json_t *network, *entry;
	const char *name;
	size_t index;

	json_object_foreach(networks, name, network) {
		json_array_foreach(json_object_get(network, "dns_server_ips"), index, entry)
			container_note_resolver(container, json_string_value(entry) ?: "");
		if (with_search)
			json_array_foreach(json_object_get(network, "dns_search_domains"), index,
			                   entry)
				container_note_search(container, json_string_value(entry) ?: "");
	}
}

static void note_row(struct container *container, sqlite3_stmt *row)
{
	AUTO_JSON json_t *config = column(row, 0), *state = column(row, 1);
	json_t *search = json_object_get(config, "dnsSearch");
	AUTO_JSON json_t *host_config =
		json_pack("{s:O*, s:O*}", "ExtraHosts", json_object_get(config, "hostsAdd"),
	                  "DnsSearch", search);

	container_note_settings(container, NULL, host_config);
	note_networks(container, json_object_get(state, "networkStatus"), !json_array_size(search));
}

int podman_db_read(struct container *container, const char *bundle, struct error *error)
{
	/* The bundle is STORAGE/DRIVER-containers/ID/userdata. */
	AUTO_FREE char *path = xasprintf("%s/../../../db.sql", bundle);
	sqlite3 *database = NULL;
	sqlite3_stmt *row = NULL;
	int result = 0;

	if (access(path, F_OK) && errno == ENOENT)
		return 0;

	int status = sqlite3_open_v2(path, &database, SQLITE_OPEN_READONLY, NULL);

	status = status ?: sqlite3_busy_timeout(database, BUSY_TIMEOUT_MS);
	status = status ?: sqlite3_prepare_v2(database, query, -1, &row, NULL);
	status = status ?: sqlite3_bind_text(row, 1, container->id, -1, SQLITE_STATIC);
	status = status ?: sqlite3_step(row);
	if (status == SQLITE_ROW)
		note_row(container, row);
	else if (status != SQLITE_DONE)
		result = fail(error, EIO,
		              "cannot read Podman's database %s: %s; start the container without "
		              "Postern's hook or runtime, and use 'postern attach --container'",
		              path, sqlite3_errmsg(database));
	sqlite3_finalize(row);
	sqlite3_close(database);
	return result;
}
