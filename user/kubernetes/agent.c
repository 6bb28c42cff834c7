#include "kubernetes/agent.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "kubernetes/cni_server.h"
#include "kubernetes/pods.h"
#include "util/clock.h"

/* Events wait this long for the first list of pods, which has their present labels. */
#define LIST_WAIT (2 * SECOND)

static const struct timeval start_check = { .tv_usec = 10000 }, late_check = { .tv_usec = 200000 };

struct agent {
	struct event_base *loop;
	struct event *signals[2], *timer;
	struct kube *kube;
	struct output *output;
	struct pods *pods;
	struct cni_server *server;
	struct cni_keeper *keeper;
	__u64 started;
	bool following, connected;
	int ready_fd;
};

static void on_event(void *context, json_t *event)
{
	pods_take_event(((struct agent *)context)->pods, event);
}

static void on_connected(void *context)
{
	struct agent *agent = context;

	agent->connected = true;
	pods_verify(agent->pods);
}

static int on_request(void *context, const json_t *request, int netns, struct error *error)
{
	return pods_serve(((struct agent *)context)->pods, request, netns, error);
}

static void check_start(evutil_socket_t fd, short what, void *context)
{
	struct agent *agent = context;
	bool late = clock_now() - agent->started > LIST_WAIT, listed = !pods_problem(agent->pods);

	(void)fd, (void)what;
	if (!agent->following && (listed || late)) {
		agent->following = true;
		output_follow(agent->output);
	}
	if (!listed || !agent->connected || !cni_keeper_is_content(agent->keeper)) {
		evtimer_add(agent->timer, late ? &late_check : &start_check);
		return;
	}
	if (agent->ready_fd >= 0)
		dprintf(agent->ready_fd, "ready\n");
	release_fd(&agent->ready_fd);
}

static void on_signal(evutil_socket_t number, short what, void *loop)
{
	(void)number, (void)what;
	event_base_loopbreak(loop);
}

static int start(struct agent *agent, const struct agent_options *options, struct error *error)
{
	int result = kube_open(agent->loop, &agent->kube, error)
	                     ?: output_open(agent->loop,
	                                    &(struct output_hooks){ on_event, on_connected, agent },
	                                    &agent->output, error);
	struct pods_setup setup = { .kube = agent->kube,
		                    .output = agent->output,
		                    .node = options->node,
		                    .own_namespace = options->own_namespace,
		                    .own_name = options->own_name,
		                    .dns = options->dns };

	result = result ?: pods_start(&setup, &agent->pods, error);
	result = result ?: cni_server_start(agent->loop, on_request, agent, &agent->server, error);
	if (result)
		return result;
	agent->keeper = cni_keeper_start(agent->loop, &options->cni);
	agent->started = clock_now();
	evtimer_add(agent->timer, &start_check);
	return 0;
}

int agent_run(const struct agent_options *options, struct error *error)
{
	static const int numbers[] = { SIGTERM, SIGINT };
	struct agent agent = { .loop = event_base_new(), .ready_fd = options->ready_fd };

	if (!agent.loop)
		return fail(error, errno, "cannot make an event loop: %m");
	signal(SIGPIPE, SIG_IGN);
	agent.timer = evtimer_new(agent.loop, check_start, &agent);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		agent.signals[i] = evsignal_new(agent.loop, numbers[i], on_signal, agent.loop);
		event_add(agent.signals[i], NULL);
	}

	int result = clock_init(error) ?: start(&agent, options, error);

	if (!result)
		event_base_dispatch(agent.loop);
	cni_keeper_stop(agent.keeper);
	cni_server_stop(agent.server);
	pods_stop(agent.pods);
	output_close(agent.output);
	if (agent.kube)
		kube_close(agent.kube);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		event_free(agent.signals[i]);
	event_free(agent.timer);
	event_base_free(agent.loop);
	return result;
}
