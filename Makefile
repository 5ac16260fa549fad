# Where `make tools` keeps the programs that the system does not provide.
ONCEFLOW_TOOLS ?= $(HOME)/.cache/onceflow
export ONCEFLOW_TOOLS

# Narrow a run like this: make test PKGS=./idem/... TESTFLAGS='-run Claim -v'
PKGS ?= ./...
TESTFLAGS ?=
# The same for the benchmark: make bench BENCHFLAGS='-workloads orders -runs 1'
BENCHFLAGS ?=

MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod))
# The linter's cache holds findings under the paths of the checkout that made them. In another
# checkout they match no exclusion and no nolint, so each checkout has a cache of its own.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache
LINTER = $(firstword $(wildcard $(ONCEFLOW_TOOLS)/lint/bin/golangci-lint) golangci-lint)

# Strict: a server that is missing fails its tests instead of skipping them.
# No cached results: go test cannot see the servers and binaries that tests run.
# What is skipped all the same is listed at the end.
# SQLite is C, translated to Go: the pointer checks that come with -race slow it badly.
# Much of a fresh run is compiling, so there is no debugger's data, and no vet after `make lint`'s.
GOTEST = ONCEFLOW_TEST_STRICT=1 scripts/skips.sh go test -race -count=1 -vet=off \
	-gcflags='all=-dwarf=false' -gcflags='modernc.org/...=-dwarf=false -d=checkptr=0'

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build tools lint quick test test-bench test-all chaos chaos-long bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the commands into bin/
	go build -o bin/ ./cmd/...

tools: ## Install the servers, browser and linter that are missing
	@scripts/tools.sh

lint: ## Run go vet and golangci-lint on all code, and compare the public API with the releases'
	@scripts/tools.sh lint
	scripts/layout.sh
	for module in $(MODULES); do \
		(cd $$module && go vet ./... && "$(LINTER)" run --allow-parallel-runners ./...) || exit; \
	done
	scripts/api.sh

# The benchmark is a module of its own. A narrowed run leaves its tests out.
BENCHTEST = $(if $(filter ./...,$(PKGS)),test-bench)

test-bench:
	go test -C bench -count=1 ./...

# What starts many processes, or every kind of database, is left to `make test`.
SLOW = /(cmd/[a-z]+|compat|examples/.*|idem/sqlstore|idem/redisstore|cli/connect|testing/chaos|testing/testenv)$$

quick: ## For the edit loop: the core, the simulation and the consumer, without the race detector
	go test -p 4 -parallel 8 $$(go list ./... | grep -Ev '$(SLOW)') $(TESTFLAGS)

test: tools lint $(BENCHTEST) ## Lint, then test against real servers with the race detector
	$(GOTEST) -timeout 20m $(PKGS) $(TESTFLAGS)

test-all: tools lint $(BENCHTEST) ## The same, with MySQL and the slow failover tests
	@scripts/tools.sh mysql
	ONCEFLOW_TEST_LONG=1 $(GOTEST) -timeout 60m $(PKGS) $(TESTFLAGS)

# The workers are built without the race detector either way, so these two leave it out.
CHAOS = ONCEFLOW_TEST_STRICT=1 go test -count=1 -v ./internal/testing/chaos

chaos: tools ## Kill, freeze and cut off real workers; ONCEFLOW_CHAOS_SEED varies it
	$(CHAOS) -timeout 20m $(TESTFLAGS)

chaos-long: tools ## The same on every store, with mutants, a million events and a memory limit
	ONCEFLOW_TEST_LONG=1 ONCEFLOW_CHAOS_LONG_RUN=1 $(CHAOS) -timeout 2h -bench BenchmarkBacklogMemory -benchtime 1x $(TESTFLAGS)

# Add to a simulation's flags like this: make sim SIMFLAGS='-seed 5000 -only ordered'
SIMULATE = go run ./internal/testing/sim/simulate
.PHONY: sim sim-long sim-mutants

sim: ## Simulate workers under faults, one seed after another, for a minute
	$(SIMULATE) -for 1m $(SIMFLAGS)

sim-long: ## The same for 100 million messages (an hour or two of one core)
	$(SIMULATE) -messages 100000000 -size 50000 $(SIMFLAGS)

sim-mutants: ## Remove each safeguard in turn, and see the simulation fail
	ONCEFLOW_TEST_LONG=1 go test -count=1 -v -timeout 1h ./internal/testing/sim/simulate $(TESTFLAGS)

bench: ## Compare onceflow with its peers on real servers (about ten minutes)
	@scripts/tools.sh redis7 redis8 postgres
	go build -C bench -o ../bin/bench/ .
	cd bench && ../bin/bench/bench $(BENCHFLAGS)
