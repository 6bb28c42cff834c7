#include "kubernetes/node.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kubernetes/node_lock.h"
#include "kubernetes/removal.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/process.h"
#include "util/state_dir.h"
#include "util/supervised.h"

/* A lock gives no event, so the claims are polled: often while no daemon might be running. */
static const struct timeval waiting_tick = { .tv_usec = 10000 }, calm_tick = { .tv_usec = 100000 };

#define STOP_TIMEOUT_MS 10000

/* A pod gives way to a standby after this many ends of a child in a row, or this long unready. */
#define MAX_FAILURES 3
#define MAX_UNREADY (30 * SECOND)

/* Having given way, it leaves the standby this long to take over. If it never was ready, it asks
 * for another turn later. */
#define COURTESY SECOND
#define NEXT_TURN (60 * SECOND)

#define REMOVAL_RETRY (2 * SECOND)

struct child {
	struct node *node;
	const char *name;
	char **argv;
	struct supervised *supervised;
	pid_t pid;
	struct event *announced;
	bool ready;
	unsigned failures; /* since it was last ready */
};

struct node {
	const struct node_options *options;
	struct event_base *loop;
	struct event *signals[2], *timer;
	struct node_lock lock;
	struct child daemon, agent;
	bool serving, has_served, was_ready;
	bool retired; /* it has seen a removal, which it must not undo */
	bool removed;
	__u64 last_ready, not_before, next_turn, deadline;
};

/* The children. */

static void forget_announcement(struct child *child)
{
	if (!child->announced)
		return;

	AUTO_CLOSE int fd = event_get_fd(child->announced);

	event_free(TAKE(child->announced));
}

static void on_announced(evutil_socket_t fd, short what, void *context)
{
	struct child *child = context;
	char news[8] = "";

	(void)what;
	child->ready = read(fd, news, sizeof(news) - 1) > 0 && !strcmp(news, "ready\n");
	if (child->ready)
		child->failures = 0;
	forget_announcement(child);
	event_active(child->node->timer, EV_TIMEOUT, 0);
}

static int spawn(void *context, struct supervised *supervised)
{
	struct child *child = context;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return -errno;

	AUTO_CLOSE int theirs = ends[1];
	const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, theirs };

	forget_announcement(child);
	child->announced = event_new(child->node->loop, ends[0], EV_READ, on_announced, child);
	event_add(child->announced, NULL);
	supervised_inherit(supervised);

	pid_t pid = supervised_spawn(supervised, child->argv[0], child->argv, fds, ARRAY_SIZE(fds),
	                             true);

	child->pid = pid > 0 ? pid : 0;
	return pid;
}

static void on_ended(void *context, const char *why)
{
	struct child *child = context;

	complain("%s ended, and is started again: %s", child->name, why);
	forget_announcement(child);
	child->pid = 0;
	child->ready = false;
	child->failures++;
}

static void start_child(struct child *child)
{
	child->failures = 0;
	child->supervised =
		supervised_start(child->node->loop, child->name,
	                         &(struct supervised_callbacks){ spawn, on_ended, child });
}

static void stop_child(struct child *child)
{
	AUTO_CLOSE int pidfd = child->pid ? process_open(child->pid) : -1;

	if (pidfd >= 0 && !kill(child->pid, SIGTERM))
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){ pidfd, POLLIN, 0 }, 1, STOP_TIMEOUT_MS));
	supervised_stop(TAKE(child->supervised));
	forget_announcement(child);
	child->pid = 0;
	child->ready = false;
}

/* A gateway outlives its daemon for the sake of open streams, and becomes this process's child.
 * Returns whether any child is left. */
static bool reap_orphans(const struct node *node)
{
	for (;;) {
		siginfo_t info = { 0 };

		if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT))
			return false;
		if (!info.si_pid || info.si_pid == node->daemon.pid ||
		    info.si_pid == node->agent.pid)
			return true;
		waitpid(info.si_pid, NULL, 0);
	}
}

/* Taking turns. */

static void begin_serving(struct node *node)
{
	node->serving = node->has_served = true;
	node->removed = false;
	node->last_ready = clock_now();
	node->not_before = node->next_turn = 0;
	node_lock_set(&node->lock, CLAIM_WANTING, false);
	node_lock_set(&node->lock, CLAIM_REMOVING, node->options->remove);
	complain(node->options->remove ? "this pod removes Postern from the node"
	                               : "this pod serves the node");
	start_child(&node->daemon);
	if (!node->options->remove)
		start_child(&node->agent);
}

/* Until the next daemon starts, the hooks enforce and queue look-ups, and the plugin waits. */
static void end_serving(struct node *node, const char *why)
{
	complain("this pod stops serving: %s", why);
	stop_child(&node->agent);
	stop_child(&node->daemon);
	node->serving = false;
	node->not_before = clock_now() + COURTESY;
	node->next_turn = node->was_ready ? 0 : clock_now() + NEXT_TURN;
	node_lock_set(&node->lock, CLAIM_REMOVING, false);
	node_lock_set(&node->lock, CLAIM_WORKING, false);
	node_lock_set(&node->lock, CLAIM_SERVING, false);
}

static bool is_working(const struct node *node)
{
	return node->removed || (node->daemon.ready && node->agent.ready);
}

static const char *reason_to_yield(const struct node *node)
{
	if (node_lock_held_by_other(&node->lock, CLAIM_WANTING))
		return "a new pod takes over";
	if (node->options->remove)
		return NULL;
	if (node->deadline && node_lock_held_by_other(&node->lock, CLAIM_STAYING))
		return "it is being deleted, and the pod before it takes over again";
	if ((node->daemon.failures >= MAX_FAILURES || node->agent.failures >= MAX_FAILURES ||
	     clock_now() - node->last_ready > MAX_UNREADY) &&
	    node_lock_held_by_other(&node->lock, CLAIM_STANDBY))
		return "it does not become ready, so the node's other pod takes over";
	return NULL;
}

/* The plugin goes first, so that pods start again even if the daemon cannot. */
static void remove_from_node(struct node *node)
{
	struct error error;
	bool others = false;

	if (node->removed || clock_now() < node->not_before)
		return;

	int result = removal_of_plugin(node->options->cni, &error);

	if (!result && !node->daemon.ready)
		return;
	result = result ?: removal_of_sandboxes(&others, &error);
	if (!result) {
		stop_child(&node->daemon);
		result = removal_of_state(others, &error);
	}
	node->removed = !result;
	if (node->removed) {
		complain("Postern is removed from the node");
		return;
	}
	complain("%s", error.text);
	node->not_before = clock_now() + REMOVAL_RETRY;
	if (!node->daemon.supervised)
		start_child(&node->daemon);
}

static void serve(struct node *node)
{
	if (node->options->remove)
		remove_from_node(node);
	if (is_working(node)) {
		node->last_ready = clock_now();
		node->was_ready = true;
	}
	node_lock_set(&node->lock, CLAIM_WORKING, is_working(node));

	const char *why = reason_to_yield(node);

	if (why)
		end_serving(node, why);
}

static void stand_by(struct node *node)
{
	bool wanting = !node->deadline && node->next_turn && clock_now() >= node->next_turn;

	if (node->has_served && node_lock_held_by_other(&node->lock, CLAIM_REMOVING))
		node->retired = true;
	if (node->has_served && node->options->remove)
		node->retired = true;
	if (node->retired)
		return;
	if (wanting ? !node_lock_set(&node->lock, CLAIM_WANTING, true)
	            : clock_now() < node->not_before ||
	                      node_lock_held_by_other(&node->lock, CLAIM_WANTING))
		return;
	if (node_lock_set(&node->lock, CLAIM_SERVING, true))
		begin_serving(node);
}

/* After SIGTERM a pod stays until another one works, and its own decrypted streams have ended. */
static bool may_exit(const struct node *node, bool has_children)
{
	if (!node->deadline)
		return false;
	if (clock_now() >= node->deadline || !node->has_served || node->options->remove ||
	    node->retired)
		return true;
	return !node->serving && !has_children &&
	       node_lock_held_by_other(&node->lock, CLAIM_WORKING);
}

static void tick(evutil_socket_t fd, short what, void *context)
{
	struct node *node = context;
	bool has_children = reap_orphans(node);

	(void)fd, (void)what;
	if (may_exit(node, has_children)) {
		event_base_loopbreak(node->loop);
		return;
	}
	if (node->serving)
		serve(node);
	else
		stand_by(node);

	bool standby = !node->serving && node->has_served && !node->retired;

	node_lock_set(&node->lock, CLAIM_STANDBY, standby);
	node_lock_set(&node->lock, CLAIM_STAYING, standby && !node->deadline);

	/* The DaemonSet's controller deletes an old pod that is unready without waiting for the new
	 * one. So a pod that has handed over stays ready. */
	node_lock_set(&node->lock, CLAIM_READY, node->serving ? is_working(node) : node->was_ready);
	evtimer_add(node->timer,
	            node->serving || node_lock_held_by_other(&node->lock, CLAIM_WORKING)
	                    ? &calm_tick
	                    : &waiting_tick);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
	struct node *node = context;

	(void)what;
	node->deadline = number == SIGINT ? clock_now()
	                                  : node->deadline ?: clock_now() + node->options->linger;
	event_active(node->timer, EV_TIMEOUT, 0);
}

/* The daemon must name cgroups as the node does. With hostPID, this process's parent is the
 * runtime's shim, which is in the node's cgroup namespace. */
static int enter_node(struct error *error)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/cgroup", getppid());

	if (!getppid())
		return fail(error, EINVAL, "this pod cannot see the node's processes; set hostPID");
	if (file_is_same(path, "/proc/self/ns/cgroup"))
		return 0;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || setns(fd, CLONE_NEWCGROUP))
		return fail(
			error, errno,
			"cannot enter the node's cgroup namespace: %m; the pod must be privileged");
	return 0;
}

int node_run(const struct node_options *options, struct error *error)
{
	static const int numbers[] = { SIGTERM, SIGINT };
	struct node node = {
		.options = options,
		.daemon = { .node = &node, .name = "the daemon", .argv = options->daemon_argv },
		.agent = { .node = &node, .name = "the agent", .argv = options->agent_argv },
		.next_turn = 1,
	};
	int result = enter_node(error) ?: state_dir_make(error);

	result = result ?: node_lock_open(&node.lock, options->pod, true, error);
	if (result)
		return result;
	node.loop = event_base_new();
	if (!node.loop)
		return fail(error, errno, "cannot make an event loop: %m");

	/* The children share this, so a log that nobody reads stalls none of them. */
	fcntl(STDERR_FILENO, F_SETFL, fcntl(STDERR_FILENO, F_GETFL) | O_NONBLOCK);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	node_lock_set(&node.lock, CLAIM_ALIVE, true);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		node.signals[i] = evsignal_new(node.loop, numbers[i], on_signal, &node);
		event_add(node.signals[i], NULL);
	}
	node.timer = evtimer_new(node.loop, tick, &node);
	event_active(node.timer, EV_TIMEOUT, 0);
	event_base_dispatch(node.loop);
	if (node.serving && node.removed)
		removal_of_folders();
	else if (node.serving)
		end_serving(&node, "it is being deleted; the node's pods stay guarded");
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		event_free(node.signals[i]);
	event_free(node.timer);
	event_base_free(node.loop);
	close(node.lock.fd);
	return 0;
}

int node_probe(const char *pod, bool only_alive, struct error *error)
{
	struct node_lock lock;
	int result = node_lock_open(&lock, pod, false, error);
	AUTO_CLOSE int fd = lock.fd;

	if (result)
		return result;
	if (!node_lock_held_by_other(&lock, CLAIM_ALIVE))
		return fail(error, ESRCH, "the `node` role does not run in this pod");
	if (!only_alive && !node_lock_held_by_other(&lock, CLAIM_READY))
		return fail(error, EAGAIN, "this pod does not serve yet; its log says why");
	return 0;
}
