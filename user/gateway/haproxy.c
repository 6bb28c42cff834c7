#include "gateway/haproxy.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/x509.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gateway/folder.h"
#include "gateway/protocol.h"
#include "gateway/spop.h"
#include "util/child.h"
#include "util/file.h"
#include "util/jail.h"

#define MAX_THREADS 4

/* Its descriptors. */
enum {
	FD_LIFELINE = 3,
	FD_LOG,
	FD_TLS,
	FD_HTTP,
	FD_ADMIN,
	FD_COUNT,
};

static const char global[] = "global\n"
			     "  chroot .\n"
			     "  uid %1$u\n"
			     "  gid %1$u\n"
			     "  nbthread %2$d\n"
			     "  fd-hard-limit 32768\n"
			     "  tune.bufsize %3$zu\n"
			     "  tune.maxrewrite 20480\n" /* room for two secrets */
			     "  tune.http.maxhdr 500\n"
			     "  tune.h2.initial-window-size 1048576\n"
			     "  ssl-default-bind-options ssl-min-ver TLSv1.2\n"
			     "  ssl-default-server-options ssl-min-ver TLSv1.2\n"
			     "  lua-load headers.lua\n"
			     "  log fd@%4$d format raw local0\n"
			     "  stats socket %6$s%5$d level admin\n"
			     "  stats timeout 30s\n";

/* A stream may be silent for any time, so keep-alives find the peers that are gone. */
static const char defaults[] = "defaults\n"
			       "  mode http\n"
			       "  timeout connect 30s\n"
			       "  timeout client 24d\n"
			       "  timeout server 24d\n"
			       "  retries 0\n"
			       "  option abortonclose\n"
			       "  option srvtcpka\n"
			       "  srvtcpka-idle 60s\n"
			       "  srvtcpka-intvl 20s\n"
			       "  errorfile 503 failure.http\n";

/* The relay sets `name` only for a request that may go on. After any other upgrade than WebSocket,
 * more requests could follow unseen. Each open request takes a descriptor, so a sandbox has a
 * share.
 *
 * HAProxy cancels an HTTP/2 stream whose body is unread at the end of the answer, and curl then
 * reports only that. So `refuse` first reads a body of known length. Another may never end. */
static const char frontend[] =
	"frontend sandboxes\n"
	"  bind %4$s%1$d accept-proxy ssl crt-list " HAPROXY_CERTIFICATES
	" strict-sni alpn h2,http/1.1\n"
	"  bind %4$s%2$d accept-proxy\n"
	"  log global\n"
	"  option dontlog-normal\n"
	"  option dontlognull\n"
	"  log-format '%3$s'\n"
	"  error-log-format '%3$s'\n"
	"  filter spoe engine postern config agent.conf\n"
	"  http-request use-service lua.refuse if { var(txn.postern.denied) -m found } "
	"{ fc_http_major 2 } { req.hdr_val(content-length) gt 0 }\n"
	"  http-request return status 403 content-type text/plain lf-string "
	"%%[var(txn.postern.denied)]\\n if { var(txn.postern.denied) -m found }\n"
	"  http-request return status 421 content-type text/plain lf-string "
	"%%[var(txn.postern.misdirected)]\\n if { var(txn.postern.misdirected) -m found }\n"
	"  http-request deny deny_status 503 unless { var(txn.postern.name) -m found }\n"
	"  stick-table type integer size 16k expire 1m store conn_cur\n"
	"  http-request track-sc0 var(txn.postern.sandbox)\n"
	"  http-request deny deny_status 429 if { sc0_conn_cur gt 2048 }\n"
	"  http-request set-header authorization %%[var(txn.postern.authorization)] "
	"if { var(txn.postern.authorization) -m found }\n"
	"  http-request set-header x-api-key %%[var(txn.postern.x_api_key)] "
	"if { var(txn.postern.x_api_key) -m found }\n"
	"  http-request set-header api-key %%[var(txn.postern.api_key)] "
	"if { var(txn.postern.api_key) -m found }\n"
	"  http-request lua.set_headers if { var(txn.postern.headers) -m found }\n"
	"  acl websocket req.fhdr(upgrade) -i websocket\n"
	"  http-request set-header upgrade websocket if websocket\n"
	"  http-request del-header upgrade unless websocket\n"
	"  use_backend plain unless { ssl_fc }\n"
	"  use_backend http2 if { fc_http_major 2 }\n"
	"  default_backend http1\n"
	"backend agent\n"
	"  mode tcp\n"
	"  no option abortonclose\n"
	"  server relay unix@/" SOCKET_AGENT "\n";

/* A server's connection is never shared, since sandboxes could then disturb each other's. The
 * address 0.0.0.0 stands for the one in the PROXY header. */
static const char backend[] =
	"backend %1$s\n"
	"  http-reuse never\n"
	"  option http-no-delay\n"
	"  use-server proxy if { var(txn.postern.proxied) -m found }\n"
	"  server direct 0.0.0.0:0 %2$s %3$s\n"
	"  server proxy unix@/" SOCKET_TUNNEL " send-proxy-v2 weight 0 %2$s %3$s\n";

static const struct {
	const char *name, *text;
} files[] = {
	{ HAPROXY_CERTIFICATES, "" },
	{ "agent.conf", "[postern]\n"
	                "spoe-agent postern\n"
	                "  messages request\n"
	                "  use-backend agent\n"
	                "  option var-prefix postern\n"
	                "  register-var-names headers\n"
	                "  max-waiting-frames 10000\n"
	                "  maxconnrate 2\n" /* or a burst opens a connection for each request */
	                "  timeout hello 30s\n"
	                "  timeout idle 1m\n"
	                "  timeout processing 30s\n"
	                "spoe-message request\n"
	                "  args src method url req.hdrs_bin\n"
	                "  event on-frontend-http-request\n" },
	{ "headers.lua",
	  "core.register_action('set_headers', {'http-req'}, function(txn)\n"
	  "  for name, value in txn:get_var('txn.postern.headers'):gmatch('(.-):(.-)\\n') do\n"
	  "    txn.http:req_set_header(name, value)\n"
	  "  end\n"
	  "end)\n"
	  "core.register_service('refuse', 'http', function(applet)\n"
	  "  local text = applet:get_var('txn.postern.denied') .. '\\n'\n"
	  "  repeat until #applet:receive(65536) == 0\n"
	  "  applet:set_status(403)\n"
	  "  applet:add_header('content-type', 'text/plain')\n"
	  "  applet:add_header('content-length', #text)\n"
	  "  applet:start_response()\n"
	  "  applet:send(text)\n"
	  "end)\n" },
	{ "failure.http",
	  "HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\n\r\n"
	  "Postern's gateway could not reach the server, or could not verify its certificate. "
	  "The sandbox's events say which.\n" },
};

static int thread_count(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) ? 1 : MIN(CPU_COUNT(&cpus), MAX_THREADS);
}

/* `listen` comes before the number of each listener's descriptor. */
static char *configuration(uid_t user, const char *listen)
{
	AUTO_FREE char *tls =
		xasprintf("ssl verify required ca-file '%s' sni var(txn.postern.name)",
	                  X509_get_default_cert_file());
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return NULL;
	fprintf(out, global, user, thread_count(), SPOP_MAX_FRAME + sizeof(__be32), FD_LOG,
	        FD_ADMIN, listen);
	fputs(defaults, out);
	fprintf(out, frontend, FD_TLS, FD_HTTP, HAPROXY_LOG_FORMAT, listen);
	fprintf(out, backend, "plain", "", "");
	fprintf(out, backend, "http1", tls, "alpn http/1.1");
	fprintf(out, backend, "http2", tls, "alpn h2,http/1.1");
	if (fclose(out))
		free(TAKE(text));
	return text;
}

static int write_file(const char *folder, const char *name, const char *text)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

	return text ? file_replace(path, text, strlen(text)) : -ENOMEM;
}

static int write_files(const char *folder, uid_t user, const char *listen)
{
	AUTO_FREE char *text = configuration(user, listen);
	int result = write_file(folder, "haproxy.conf", text);

	for (size_t i = 0; !result && i < ARRAY_SIZE(files); i++)
		result = write_file(folder, files[i].name, files[i].text);
	return result;
}

int haproxy_find(const char **path, struct error *error)
{
	static const char *const paths[] = { "/usr/local/sbin/haproxy", "/usr/sbin/haproxy" };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		*path = paths[i];
		if (!access(*path, X_OK))
			return 0;
	}
	return fail(
		error, ENOENT,
		"request rules and secrets need HAProxy, and %s is missing; install it, as with "
		"'apt-get install haproxy'",
		*path);
}

/* With O_ASYNC, the kernel signals a pipe's owner when its last writer has gone. */
static int tie_to_lifeline(pid_t pid, int lifeline)
{
	return fcntl(lifeline, F_SETOWN, pid) || fcntl(lifeline, F_SETSIG, SIGKILL) ||
	                       fcntl(lifeline, F_SETFL, O_ASYNC | O_NONBLOCK)
	               ? -errno
	               : 0;
}

int haproxy_start(struct supervised *child, const char *folder, uid_t user, int log, int lifeline)
{
	AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	AUTO_CLOSE int tls =
		null < 0 ? -errno : folder_listen(folder, SOCKET_TLS, SOCK_STREAM, 0600);
	AUTO_CLOSE int http = tls < 0 ? tls : folder_listen(folder, SOCKET_HTTP, SOCK_STREAM, 0600);
	AUTO_CLOSE int admin =
		http < 0 ? http : folder_listen(folder, SOCKET_ADMIN, SOCK_STREAM, 0600);
	int fds[FD_COUNT] = { null, null, -1, lifeline, log, tls, http, admin };
	const char *path;
	int result = admin < 0 ? admin
	                       : haproxy_find(&path, &(struct error){ "" }) ?: write_files(folder, user, "fd@");

	if (result)
		return result;

	char *argv[] = {
		"postern-haproxy", "-db", "-C", (char *)folder, "-f", "haproxy.conf", NULL
	};
	pid_t pid = supervised_spawn(child, path, argv, fds, FD_COUNT, true);

	if (pid < 0)
		return pid;

	AUTO_FREE char *oom_score = xasprintf("/proc/%d/oom_score_adj", pid);

	/* The service unit shields the daemon from the OOM killer, and a child inherits that. */
	file_write_control(oom_score, "0");
	return tie_to_lifeline(pid, lifeline);
}

int haproxy_probe(struct error *error)
{
	char folder[] = "/run/postern-probe.XXXXXX";
	AUTO_FREE char *output = NULL;
	const char *path;
	int result = haproxy_find(&path, error);

	if (result)
		return result;
	/* A check wants its descriptors to be open, but binds no path. */
	result = mkdtemp(folder) ? write_files(folder, JAIL_FIRST_UID, "unix@") : -errno;
	if (result)
		error_format(error, -result, "cannot write to %s: %m", folder);
	else
		result = child_capture(
			(const char *[]){ path, "-c", "-C", folder, "-f", "haproxy.conf", NULL },
			&output, error);
	folder_remove(folder);
	return result;
}
