# Compiles the BPF programs, links them, and embeds the result in a libbpf skeleton.

BPF_FLAGS = -std=gnu11 -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -Ibpf \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)
BPF_SOURCES := $(wildcard bpf/*.bpf.c bpf/*/*.bpf.c)
SKELETON := $(BUILD)/gen/postern.skel.h

$(BUILD)/bpf/%.o: bpf/%.c | $(EQUIPPED)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/bpf/postern.o: $(BPF_SOURCES:%.c=$(BUILD)/%.o)
	$(BPFTOOL) gen object $@ $^

$(SKELETON): $(BUILD)/bpf/postern.o
	@mkdir -p $(@D)
	$(BPFTOOL) gen skeleton $< name postern > $@
