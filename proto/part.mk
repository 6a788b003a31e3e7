# What the makefiles of the decoder, the extension and the applier share. Each is run by the
# top-level Makefile in a directory of its own under build/, and includes this file last.

PG_CPPFLAGS += -I$(top) -I. $(shell pkg-config --cflags libprotobuf-c)
PG_CFLAGS += -MMD -MP $(WARNINGS) $(SANITIZERS)
SHLIB_LINK += $(shell pkg-config --libs libprotobuf-c)
PG_LIBS += $(shell pkg-config --libs libprotobuf-c)
OBJS += wire.o freshet.pb-c.o

# The server's JIT would gain nothing from bitcode of these libraries.
override with_llvm = no

PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# With the part's own directory on the path, headers in sql/storage could shadow the server's.
override CPPFLAGS := $(filter-out -I$(srcdir),$(CPPFLAGS))

# A server that was built elsewhere may name a compiler that this machine does not have, along
# with that compiler's warnings and an obsolete header of its C library.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
override CPPFLAGS += -idirafter fallback
$(sort $(OBJS) $(notdir $(SOURCES:.c=.o))) tidy: fallback/xlocale.h
fallback/xlocale.h:
	mkdir -p $(@D) && echo '#include <locale.h>' >$@
endif

# PGXS would link a program with every library of the server, and so need all their packages.
LIBS := $(filter -lpgcommon -lpgport -lintl -lm,$(LIBS))

# The server loads libraries into one namespace, where their names would collide with others'.
SHLIB_LINK += -Wl,--version-script=$(top)/proto/exports.map

vpath %.c $(sort $(top)/proto/ $(dir $(SOURCES)))

%.pb-c.c %.pb-c.h: $(top)/proto/%.proto
	protoc-c --proto_path=$(top)/proto --c_out=. $<

.SECONDARY: freshet.pb-c.c scheduler.pb-c.c
$(OBJS) tidy: freshet.pb-c.h scheduler.pb-c.h
-include $(OBJS:.o=.d)

tidy:
	echo $(SOURCES) | xargs -n 4 -P $$(nproc) sh -c \
		'clang-tidy --quiet --config-file=$(top)/.clang-tidy "$$@" -- -fno-caret-diagnostics $(subst -I/usr,-isystem /usr,$(subst -I$(top),-iquote $(top),$(CPPFLAGS)))' tidy
