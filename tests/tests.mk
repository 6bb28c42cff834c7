# Each tests/unit/NAME.c and tests/kernel/NAME.c is a cmocka program. They link what they use from
# one archive of the sanitized sources and of tests/support/.

TEST_SUPPORT := $(wildcard tests/support/*.c)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
KERNEL_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/kernel/*.c))

$(BUILD)/asan/postern.a: $(patsubst %.c,$(BUILD)/asan/%.o,$(filter-out user/cli/main.c,$(SOURCES)) $(TEST_SUPPORT))
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/tests/%: $(BUILD)/asan/tests/%.o $(BUILD)/asan/postern.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $^ $(LIBS) -lcmocka -o $@

.PHONY: test-unit
test-unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done
