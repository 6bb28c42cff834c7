/* A policy that many sandboxes share is compiled once, and a large one holds up no small one. */
#include "support/fake_daemon.h"

#include <semaphore.h>
#include <unistd.h>

#include "sandbox/core/registry.h"
#include "util/worker.h"

#define OLD "203.0.113.1"
#define NEW "203.0.113.2"
#define GRANTED "203.0.113.3"

static void assert_shared(__u32 one, __u32 other)
{
	assert_ptr_equal(host_sandbox(one)->rules, host_sandbox(other)->rules);
	assert_ptr_equal(host_sandbox(one)->source, host_sandbox(other)->source);
}

/* From now on, a policy that is parsed again does not find its equal, and gets rules of its own. */
static void expose_parsing(void)
{
	table_clear(&host.manager->tables.rules_by_digest, NULL);
}

static char *write_file(const char *name, const char *text)
{
	char *path = xasprintf("%s/%s", host.folder, name);
	FILE *file = fopen(path, "w");

	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
	return path;
}

/* Gives a policy that uses outer.yaml, which uses inner.yaml. */
static char *write_files(const char *inner)
{
	AUTO_FREE char *outer = write_file("outer.yaml", "use: [./inner.yaml]");

	free(write_file("inner.yaml", inner));
	return xasprintf("use: ['%s']", outer);
}

static void creates_and_reloads_parse_a_shared_policy_once(void **state)
{
	AUTO_FREE char *policy = write_files("allow: [" OLD "]");
	__u32 first = host_attach(0, policy), third = host_attach(2, "allow: [" NEW "]"), like;

	(void)state;
	expose_parsing();
	assert_shared(first, host_attach(1, policy));
	assert_int_equal(host_reload(third, policy), 0);
	assert_shared(first, third);
	assert_int_equal(
		host_try_attach(3, NULL,
	                        (struct sandbox_spec){ .like = host_sandbox(first)->subject.name },
	                        &like),
		0);
	assert_shared(first, like);
}

static void adopted_sandboxes_share_too(void **state)
{
	__u32 first = host_attach(0, "allow: [" OLD "]"),
	      second = host_attach(1, "allow: [" OLD "]");

	(void)state;
	host_stop();
	assert_int_equal(host_start(), 0);
	assert_shared(first, second);
	assert_int_equal(host_reload(first, NULL), 0);
	expose_parsing();
	assert_int_equal(host_reload(second, NULL), 0);
	assert_shared(first, second);
}

/* The file keeps its inode and its size. */
static void a_changed_file_is_never_served_from_the_cache(void **state)
{
	AUTO_FREE char *policy = write_files("allow: [" OLD "]");
	__u32 first = host_attach(0, policy), refused;
	AUTO_FREE char *inner = write_file("inner.yaml", "allow: [" NEW "]");
	__u32 second = host_attach(1, policy);

	(void)state;
	assert_true(fake_allows(first, OLD, 443) && fake_allows(second, NEW, 443));
	assert_false(fake_allows(first, NEW, 443) || fake_allows(second, OLD, 443));
	expose_parsing();
	assert_int_equal(host_reload(first, NULL), 0);
	assert_shared(first, second);

	assert_int_equal(unlink(inner), 0);
	assert_int_equal(host_try_attach(2, policy, (struct sandbox_spec){ 0 }, &refused), -EINVAL);
	assert_int_equal(host_reload(first, NULL), -EINVAL);
	assert_contains(host.error.text, "inner.yaml");
}

static void a_grant_stays_with_its_sandbox(void **state)
{
	__u32 first = host_attach(0, "allow: [" OLD "]"),
	      second = host_attach(1, "allow: [" OLD "]");

	(void)state;
	assert_int_equal(host_grant(first, GRANTED, 60 * SECOND), 0);
	assert_int_equal(host_reload(first, NULL), 0);
	assert_int_equal(host_reload(second, NULL), 0);
	assert_true(fake_allows(first, GRANTED, 443));
	assert_false(fake_allows(second, GRANTED, 443));
	assert_false(fake_allows(host_attach(2, "allow: [" OLD "]"), GRANTED, 443));
	host_advance(61 * SECOND, 1);
	assert_int_equal(host_reload(first, NULL), 0);
	assert_shared(first, second);
}

static bool occupy_slow_thread(void *released, bool quick)
{
	return !quick && !sem_wait(released);
}

static void count_success(int result, json_t *reply, const struct error *error, void *count)
{
	(void)error;
	assert_int_equal(result, 0);
	++*(int *)count;
	json_decref(reply);
}

static void start_reload(__u32 id, const char *policy, int *count)
{
	sandbox_change(host_sandbox(id),
	               &(struct change_request){
			       .kind = CHANGE_RELOAD,
			       .files = json_pack("{s:[{s:s}]}", "documents", "text", policy),
			       .done = count_success,
			       .context = count });
}

static void a_large_policy_holds_up_no_small_one(void **state)
{
	AUTO_FREE char *large = xasprintf("allow: [" NEW "]\n#%*s", POLICY_SMALL_BYTES, "");
	AUTO_FREE char *uses_large = write_files(large);
	__u32 ids[] = { host_attach(0, NULL), host_attach(1, NULL), host_attach(2, NULL) };
	int large_done = 0, small_done = 0;
	sem_t released;

	(void)state;
	sem_init(&released, false, 0);
	worker_submit(occupy_slow_thread, NULL, &released);
	start_reload(ids[0], large, &large_done);
	start_reload(ids[1], uses_large, &large_done);
	start_reload(ids[2], "allow: [" NEW "]", &small_done);
	while (!small_done)
		event_base_loop(host.manager->loop, EVLOOP_ONCE);

	int done_before = large_done;

	sem_post(&released);
	host_advance(0, 0);
	assert_int_equal(done_before, 0);
	assert_int_equal(large_done, 2);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		assert_true(fake_allows(ids[i], NEW, 443));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOST_TEST(creates_and_reloads_parse_a_shared_policy_once),
		HOST_TEST(adopted_sandboxes_share_too),
		HOST_TEST(a_changed_file_is_never_served_from_the_cache),
		HOST_TEST(a_grant_stays_with_its_sandbox),
		HOST_TEST(a_large_policy_holds_up_no_small_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
