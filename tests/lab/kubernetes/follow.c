/* Stands in for the agent of the node "n1": prints what cluster.h tells it, as lines of JSON. */
#include <signal.h>

#include "kubernetes/cluster.h"
#include "kubernetes/object.h"

static struct cluster *cluster;

static void say(json_t *line)
{
	json_dumpf(line, stdout, 0);
	json_decref(line);
	putchar('\n');
	fflush(stdout);
}

static void on_changed(void *context, const json_t *pod)
{
	AUTO(ruling_clear) struct ruling ruling = { 0 };
	struct error error;
	bool waits = cluster_judge(cluster, pod, &ruling, &error);

	(void)context;
	say(json_pack("{ss sb sO?}", "pod", object_text(pod, "metadata.uid"), "waits", waits,
	              "policies", ruling.policies));
}

static void on_deleted(void *context, const json_t *pod)
{
	(void)context;
	say(json_pack("{ss}", "deleted", object_text(pod, "metadata.uid")));
}

static void on_current(void *context)
{
	(void)context;
	say(json_pack("{sb}", "current", true));
}

static void on_signal(int number, short what, void *base)
{
	(void)number, (void)what;
	event_base_loopbreak(base);
}

int main(void)
{
	struct cluster_hooks hooks = { on_changed, on_deleted, on_current, NULL };
	struct event_base *base = event_base_new();
	struct event *term = evsignal_new(base, SIGTERM, on_signal, base);
	struct error error;
	struct kube *kube;

	if (kube_open(base, &kube, &error)) {
		complain("%s", error.text);
		return 1;
	}
	event_add(term, NULL);
	cluster = cluster_open(kube, "n1", &hooks);
	event_base_dispatch(base);
	cluster_close(cluster);
	kube_close(kube);
	event_free(term);
	event_base_free(base);
	return 0;
}
