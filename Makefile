VERSION := 0.2.0

BUILD ?= build
CLANG ?= clang
BPFTOOL ?= $(firstword $(wildcard /usr/lib/linux-tools/*/bpftool /usr/sbin/bpftool) bpftool)
PKG_CONFIG ?= pkg-config

CFLAGS ?= -O2 -g
LIBRARIES := libbpf yaml-0.1 libevent_core libevent_extra libcares jansson libmnl libseccomp libidn2 \
	libpsl zlib

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wno-format-nonliteral -Wstrict-prototypes
HARDENING := -fPIE -fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
HOST_FLAGS = -std=gnu11 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Iuser -Ibpf -isystem $(BUILD)/gen \
	$(WARNINGS) $(CPPFLAGS)
LIBS = -Wl,--as-needed $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lresolv -pthread $(LDLIBS)

SOURCES := $(wildcard user/*/*.c)
PRESETS := $(sort $(wildcard policies/*.yaml))
EQUIPPED := $(BUILD)/gen/equipped

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

all: $(BUILD)/postern

$(EQUIPPED):
	@missing=; \
	for tool in $(firstword $(CC)) $(firstword $(CLANG)) $(PKG_CONFIG); do \
		command -v $$tool >/dev/null || missing="$$missing $$tool"; done; \
	$(BPFTOOL) version >/dev/null 2>&1 || missing="$$missing bpftool"; \
	for library in $(LIBRARIES); do \
		$(PKG_CONFIG) --exists $$library 2>/dev/null || missing="$$missing $$library"; done; \
	[ -z "$$missing" ] || { echo "The build needs:$$missing. Run: sudo tools/setup build" >&2; exit 1; }
	@mkdir -p $(@D) && touch $@

include bpf/bpf.mk

$(foreach tree,obj asan,$(patsubst %.c,$(BUILD)/$(tree)/%.o,$(wildcard user/kernel/*.c tests/kernel/*.c))): \
	$(SKELETON)

# The directory is a prerequisite, so that removing a preset counts as a change.
$(BUILD)/gen/presets.inc: tools/packaging/embed-presets policies $(PRESETS)
	@mkdir -p $(@D)
	$< $(PRESETS) > $@

$(foreach tree,obj asan fuzz,$(BUILD)/$(tree)/user/policy/presets.o) \
$(BUILD)/tidy/user/policy/presets.c.ok: $(BUILD)/gen/presets.inc

$(BUILD)/obj/%.o: %.c | $(EQUIPPED)
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) $(HARDENING) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/postern: $(SOURCES:%.c=$(BUILD)/obj/%.o)
	$(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now $(LDFLAGS) $^ $(LIBS) -o $@

# The same sources under ASan and UBSan, for the tests.
$(BUILD)/asan/%.o: %.c | $(EQUIPPED)
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) -Itests $(SANITIZERS) -MMD -MP -c $< -o $@

$(BUILD)/asan/postern: $(SOURCES:%.c=$(BUILD)/asan/%.o)
	$(CC) $(SANITIZERS) $^ $(LIBS) -o $@

clean:
	rm -rf $(BUILD)

include tools/packaging/install.mk
-include tests/tests.mk
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
