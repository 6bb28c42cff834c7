# Tests on other kernels, in QEMU guests.

GUEST_KERNEL := build/vm/initrd

$(GUEST_KERNEL): tools/vm/kernel tools/vm/init $(KERNEL_DEB)
	tools/vm/kernel $(@D) $(KERNEL_DEB)

# Each tests/guest/NAME.txt lists the lab tests of one guest. The guests run side by side.
GUESTS := $(patsubst tests/guest/%.txt,test-guest-%,$(wildcard tests/guest/*.txt))
.PHONY: test-kernels $(GUESTS)

test-kernels:
	@$(MAKE) $(SUBMAKE_FLAGS) --output-sync=target $(GUESTS)

test-guest-links: $(KERNEL_TESTS)
$(GUESTS): test-guest-%: $(BUILD)/postern $(GUEST_KERNEL)
	@$(LAB) $(PYTHON) -m lab.vm env POSTERN=$< tests/guest/run tests/guest/$*.txt \
		$(filter $(KERNEL_TESTS),$^)
