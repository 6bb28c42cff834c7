/* The real programs, over maps that the daemon's own code fills, by BPF_PROG_TEST_RUN. */
#include "support/policies.h"

#include "kernel/skeleton.h"
#include "sandbox/tables/bindings.h"
#include "sandbox/tables/rules.h"
#include "stack.h"
#include "support/model.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/net.h"
#include "util/paths.h"
#include "util/wire.h"

/* Of the kernel's 1,000,000 and 512. The rest is for kernels and compilers that are not tested, and
 * for growth. See docs/verifier.md. */
#define MAX_VERIFIED_INSNS 100000
#define MAX_STACK 400

#define CASES 20
#define SLOT 7
#define HTTPS SERVICE(PROTO_TCP, 443)

static struct policy_tables tables;

struct world {
	struct rules *rules;
	struct bindings *bindings;
};

static struct address address_of(const char *text)
{
	struct address address;

	assert_true(address_parse(text, &address));
	return address;
}

static void forget_names(struct world *world)
{
	bindings_free(world->bindings);
	world->bindings = bindings_new(&tables, world->rules->ruleset, (struct search_list){ 0 });
	slot_store_word(kernel_slot(SLOT), WORD(world->bindings->epoch, world->rules->id, 0));
}

static struct world world_of(struct policy *policy)
{
	struct world world = { 0 };
	struct error error;

	assert_int_equal(rules_install(&tables, policy, &world.rules, &error), 0);
	*kernel_slot(SLOT) = (struct slot){ .deadline = FOREVER, .budget = FOREVER };
	forget_names(&world);
	return world;
}

static void world_end(struct world *world)
{
	bindings_free(world->bindings);
	rules_drop(world->rules);
}

static struct verdict ask(struct question question)
{
	struct decision decision = { .question = question, .slot = SLOT };

	assert_int_equal(kernel_evaluate(&decision), 0);
	return decision.verdict;
}

static void assert_denied(struct question question, enum reason reason)
{
	struct verdict verdict = ask(question);

	assert_int_equal(verdict.until, 0);
	assert_int_equal(verdict.reason, reason);
}

/* The kernel reads the real clock. */
static struct policy *move_to_the_present(struct policy *policy)
{
	for (size_t i = 0; i < policy->rule_count; i++) {
		__u64 *until = &policy->rules[i].until;

		if (*until != FOREVER)
			*until = *until <= MODEL_NOW ? 1 : clock_now() + *until;
	}
	return policy;
}

static void count_key(const void *key, void *count)
{
	(void)key;
	++*(size_t *)count;
}

static void the_kernel_agrees_with_the_model(void **state)
{
	/* An emulated guest asks for fewer. */
	long policies = strtol(getenv("MODEL_POLICIES") ?: "1000", NULL, 10);
	size_t allowed = 0, left = 0;
	__u64 seed = 3;

	(void)state;
	for (int i = 0; i < policies; i++) {
		struct model_policy model = model_random_policy(&seed);
		AUTO(world_end)
		struct world world = world_of(move_to_the_present(model_to_policy(&model)));

		for (int j = 0; j < CASES; j++) {
			struct model_case asked = model_random_case(&seed, &model);
			struct address address = address_canonical(&asked.address);

			forget_names(&world);
			for (size_t k = 0; k < asked.name_count; k++)
				assert_int_equal(bindings_add(world.bindings, asked.names[k],
				                              &address, FOREVER),
				                 0);

			struct verdict verdict =
				ask((struct question){ asked.address, .service = asked.service });

			model_assert(&model, &asked, &verdict);
			allowed += verdict.until != 0;
		}
	}
	assert_in_range(allowed, policies * CASES / 10, policies * CASES * 9 / 10);
	for (enum map map = MAP_PREFIXES; map <= MAP_NAMES; map++)
		map_each(map, count_key, &left);
	assert_int_equal(left, 0);
}

static void metadata_yields_only_to_its_own_rule(void **state)
{
	AUTO(world_end)
	struct world world = world_of(policy_of_text(
		"allow: [0.0.0.0/0, 169.254.0.0/16, 169.254.170.2, {to: a.test, private: true}]"));
	struct address metadata = address_of("169.254.169.254");

	(void)state;
	assert_int_equal(bindings_add(world.bindings, "a.test", &metadata, FOREVER), 0);
	assert_denied((struct question){ metadata, .service = HTTPS }, REASON_PRIVATE);
	assert_denied((struct question){ address_of("168.63.129.16"), .service = HTTPS },
	              REASON_PRIVATE);
	assert_true(ask((struct question){ address_of("169.254.170.2"), .service = HTTPS }).until);
	assert_true(ask((struct question){ address_of("169.254.1.1"), .service = HTTPS }).until);
}

static void an_expired_address_serves_only_open_connections(void **state)
{
	AUTO(world_end) struct world world = world_of(policy_of_text("a.test"));
	struct address address = address_of("203.0.113.1");

	(void)state;
	assert_int_equal(bindings_add(world.bindings, "a.test", &address, 1), 0);
	assert_denied((struct question){ address, .service = HTTPS }, REASON_EXPIRED);
	assert_true(ask((struct question){ address, .service = HTTPS, .open = true }).until);
}

static void a_name_takes_its_ports_along_when_it_goes(void **state)
{
	AUTO(world_end) struct world world = world_of(policy_of_text("a.test\nb.test:22"));
	struct address address = address_of("203.0.113.1");

	(void)state;
	assert_int_equal(bindings_add(world.bindings, "a.test", &address, FOREVER), 0);
	assert_int_equal(bindings_add(world.bindings, "b.test", &address, FOREVER), 0);
	assert_true(ask((struct question){ address, .service = HTTPS }).until);
	bindings_remove(world.bindings,
	                bindings_find(world.bindings, &address, names_hash(&tables, "a.test")));
	bindings_rebuild_unions(world.bindings);
	assert_denied((struct question){ address, .service = HTTPS }, REASON_PORT);
	assert_true(ask((struct question){ address, .service = SERVICE(PROTO_TCP, 22) }).until);
}

static void the_gate_comes_before_every_rule(void **state)
{
	AUTO(world_end) struct world world = world_of(policy_of_text("203.0.113.1"));
	struct question question = { address_of("203.0.113.1"), .service = HTTPS };
	struct slot *slot = kernel_slot(SLOT);

	(void)state;
	assert_true(ask(question).until);
	slot->budget = slot->exhausted = 100;
	assert_denied(question, REASON_BUDGET);
	slot->deadline = clock_now();
	assert_denied(question, REASON_DEADLINE);
	slot->word |= WORD_LOCKDOWN;
	assert_denied(question, REASON_LOCKDOWN);
	*slot = (struct slot){ 0 };
	assert_int_equal(ask(question).until, 0);
}

/* A test run gives the hook an empty `owners` entry. */
static void a_packet_of_no_sandbox_is_dropped(void **state)
{
	enum {
		ETHERNET = 14
	};
	struct endpoint end = { .address = address_of("203.0.113.1"), .port = 7 };
	__u8 frame[ETHERNET + WIRE_HEADROOM + 1] = { [12] = 0x08 };
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .retval = 1,
	            .data_size_in = ETHERNET + wire_datagram(frame + ETHERNET, &end, &end, "x", 1));
	int egress = bpf_program__fd(kernel_skeleton()->progs.postern_egress);

	(void)state;
	assert_int_equal(bpf_prog_test_run_opts(egress, &run), 0);
	assert_int_equal(run.retval, 0);

	kernel_slot(0)->word = WORD(1, 1, WORD_BYPASS);
	assert_int_equal(bpf_prog_test_run_opts(egress, &run), 0);
	assert_int_equal(run.retval, 1);
}

static void each_program_leaves_the_verifier_room(void **state)
{
	const struct postern *skeleton = kernel_skeleton();
	struct bpf_program *program;
	__u32 most_insns = 0;
	int most_stack = 0;

	(void)state;
	print_message("%-15s %8s %5s  deepest calls, as built by clang %d\n", "program", "verified",
	              "stack", skeleton->rodata->clang_version[0]);
	bpf_object__for_each_program(program, skeleton->obj) {
		struct stack stack = program_stack(program, bpf_object__btf(skeleton->obj));
		struct bpf_prog_info info = { 0 };

		assert_int_equal(bpf_obj_get_info_by_fd(bpf_program__fd(program), &info,
		                                        &(__u32){ sizeof(info) }),
		                 0);
		print_message("%-15s %8u %5d %s\n", info.name, info.verified_insns, stack.bytes,
		              stack.chain);
		most_insns = MAX(most_insns, info.verified_insns);
		most_stack = MAX(most_stack, stack.bytes);
	}
	assert_in_range(most_insns, 1, MAX_VERIFIED_INSNS - 1);
	assert_in_range(most_stack, 1, MAX_STACK);
}

static int load(void **state)
{
	struct error error;

	(void)state;
	assert_int_equal(directory_make(paths()->state, 0700), 0);
	tables_init(&tables, &linux_kernel, clock_now, paths()->state);
	if (kernel_open(NULL, &error))
		print_error("%s\n", error.text);
	assert_non_null(kernel_skeleton());
	for (size_t i = 0; i < MODEL_OWN_COUNT; i++) {
		struct address own = address_of(model_own_addresses[i]);

		assert_int_equal(map_put(MAP_OWN_ADDRESSES, &own, &(__u8){ 1 }), 0);
	}
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_program_leaves_the_verifier_room),
		cmocka_unit_test(the_kernel_agrees_with_the_model),
		cmocka_unit_test(metadata_yields_only_to_its_own_rule),
		cmocka_unit_test(an_expired_address_serves_only_open_connections),
		cmocka_unit_test(a_name_takes_its_ports_along_when_it_goes),
		cmocka_unit_test(the_gate_comes_before_every_rule),
		cmocka_unit_test(a_packet_of_no_sandbox_is_dropped),
	};

	return cmocka_run_group_tests(tests, load, NULL);
}
