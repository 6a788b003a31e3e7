PG_CONFIG ?= pg_config
# The system's packages serve the system's Python, which may not be first on PATH.
PYTHON ?= /usr/bin/python3
export PG_CONFIG PYTHON

top := $(CURDIR)
major = $(shell $(PG_CONFIG) --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')
BUILD ?= build/$(major)
parts = decoder sql applier
all_parts = $(parts) $(EXTRA_PARTS)

# Runs the makefile of the part $(1), with the goal $(2), in its build directory.
run_in_part = mkdir -p $(BUILD)/$(1) && \
	$(MAKE) -C $(BUILD)/$(1) -f $(top)/$(1)/Makefile top=$(top) PG_CONFIG=$(PG_CONFIG) $(2)

# Runs a command against a private copy of the server that has Freshet installed.
staged = MAKE=$(MAKE) t/bin/staged

sanitizers = -fsanitize=address,undefined -fno-sanitize-recover=all

# The longest tests start first, so that none runs alone at the end.
long_tests = t/070_remote_cases.pl t/020_cases.pl t/021_random.pl t/071_remote.pl t/069_upgrade.pl
TESTS ?= $(long_tests) $(filter-out $(long_tests),$(sort $(wildcard t/*.pl)))
FUZZ_SECONDS ?= 600
BENCHMARKS ?= $(filter-out bench/soak.pl,$(wildcard bench/*.pl))

c_files = $(shell find proto $(parts) bench t -name '*.[ch]')
perl_files = $(shell find t bench docs -name '*.p[lm]')
python_files = $(shell find t bench docs -name '*.py')
shell_files = .ci/run .ci/server .ci/deb $(wildcard t/bin/*)

.PHONY: all install uninstall deb clean test test-tools test-random test-chaos test-sanitizers \
	fuzz demo bench bench-short lint check-parts format $(parts)

all: $(parts)

$(parts):
	+@$(call run_in_part,$@,all)

install uninstall:
	+@$(foreach part,$(all_parts),$(call run_in_part,$(part),$@) &&) true

deb:
	@t/bin/packages deb
	.ci/deb $(major)

clean:
	rm -rf build

test:
	@t/bin/packages test
	+@$(staged) prove -I t/lib -j 4 $(TESTS)

# Freshet with PgBouncer, Prometheus and dbt, which are too much to install for every test.
test-tools:
	@t/bin/packages tools
	+@$(staged) prove -I t/lib -j 3 t/tools/*.pl

# A long run, with a new seed each time. t/021_random.pl lists the variables.
test-random:
	@t/bin/packages test
	+@RANDOM_SEED=$${RANDOM_SEED:-$$(date +%s)} RANDOM_QUERIES=$${RANDOM_QUERIES:-20000} \
		$(staged) prove -I t/lib t/021_random.pl

# t/lib/Freshet/Chaos.pm lists the variables.
test-chaos:
	@t/bin/packages test
	+@CHAOS_SEED=$${CHAOS_SEED:-$$(date +%s)} CHAOS_FAULTS=$${CHAOS_FAULTS:-500} \
		$(staged) prove -I t/lib -j 3 t/*chaos*.pl

# The server itself is not built with them, so their run-time library is loaded into it first.
test-sanitizers:
	@t/bin/packages test
	+@BUILD=build/sanitizers/$(major) SANITIZERS='$(sanitizers)' \
		PRELOAD=$$(cc -print-file-name=libasan.so) $(staged) prove -I t/lib -j 2 $(TESTS)

fuzz:
	@t/bin/packages fuzz
	+@$(call run_in_part,t/fuzz,-s all CC=clang SANITIZERS='-fsanitize=fuzzer $(sanitizers)' CFLAGS='-g -O1 $$(SANITIZERS)')
	mkdir -p build/corpus
	$(BUILD)/t/fuzz/readers -max_total_time=$(FUZZ_SECONDS) -max_len=512 -artifact_prefix=build/ build/corpus

demo:
	@t/bin/packages build
	+@$(staged) perl -I t/lib docs/demo.pl

bench:
	@t/bin/packages bench
	+@EXTRA_PARTS=bench $(staged) sh -ec 'for script; do perl -I t/lib -I bench/lib $$script; done' \
		bench $(BENCHMARKS)
	@mkdir -p build/charts && find build/log/$(major) -name '*.svg' -exec mv -t build/charts {} +

# What CI runs of the benchmarks.
bench-short:
	+@BENCH_SECONDS=1 $(MAKE) --no-print-directory bench BENCHMARKS='bench/growth.pl bench/workers.pl'

lint:
	@t/bin/packages lint
	t/bin/check-layers
	clang-format --dry-run --Werror $(c_files)
	+@$(MAKE) --no-print-directory BUILD=build/lint/$(major) WARNINGS=-Werror check-parts
	perlcritic --quiet --profile t/perlcriticrc $(perl_files)
	$(PYTHON) -m flake8 --max-line-length 100 $(python_files)
	shellcheck $(shell_files)

check-parts:
	+@$(foreach part,$(parts) bench,$(call run_in_part,$(part),-s all tidy) &&) true
	+@$(call run_in_part,t/fuzz,-s readers.o tidy)

format:
	clang-format -i $(c_files)
	perltidy --profile=t/perltidyrc $(perl_files)
