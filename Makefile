GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
BUILD := go build -ldflags='-s -w'
# On Ubuntu, tests need AppArmor's permission for user namespaces.
TEST := .ci/permit go test
# The binaries are static. With the same setting, tests and checks share their build cache.
export CGO_ENABLED := 0

.PHONY: run build all install uninstall dist test test-race test-race-quick soak test-promises test-long test-nested test-cluster bench-cluster lint bench clean

# Open the deck. `make run DIRS="~/api ~/web"` names the projects.
run:
	@.ci/install run
	@$(MAKE) --no-print-directory build
	@bin/cohort $(DIRS)

build:
	$(BUILD) -o bin/cohort .
	GOOS=linux $(BUILD) -o bin/cohort-guest ./vm/guest/cohort-guest

# After `make all`, `sudo make install` builds nothing, and so needs no Go.
all: bin/share
bin/share: $(shell find main.go go.mod session store themes ui vm -type f)
	$(MAKE) build
	rm -rf $@ && go run ./ui/cli/manual $@

PREFIX ?= /usr/local
# zsh and fish leave the ~ in PREFIX=~/.local as it is.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
install: all
	.ci/stage bin bin/share "$(DESTDIR)$(PREFIX)"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/cohort bin/cohort-guest share/doc/cohort share/man/man1/cohort.1* share/man/man1/cohort-*.1* \
		share/bash-completion/completions/cohort share/zsh/site-functions/_cohort share/fish/vendor_completions.d/cohort.fish

# `make dist DIST=folder PLATFORMS=linux-amd64` makes less, elsewhere.
DIST := dist
PLATFORMS := linux-amd64 linux-arm64 darwin-arm64
dist:
	.ci/dist "$(DIST)" $(PLATFORMS)

# The image is built first, in sight, and then shared by every package's tests.
test: build
	@.ci/install test
	bin/cohort image build
	$(TEST) -count=1 -timeout 30m ./...

# The detector also runs in the cohort that the end-to-end tests build.
test-race: build
	@.ci/install test
	bin/cohort image build
	CGO_ENABLED=1 $(TEST) -race -count=1 -timeout 90m ./...

# These packages' tests start machines, or build their images.
NEED_VM := ^cohort/(test|vm/(container|firecracker|guest|image|jail|process|qemu))(/|$$)
test-race-quick:
	@.ci/install test
	CGO_ENABLED=1 $(TEST) -race -count=1 -timeout 30m $$(go list ./... | grep -Ev '$(NEED_VM)')

# `make soak SEED=7 FAULTS=50 BACKEND=qemu STEADY=0`. It takes root. See docs/recovery.md.
SEED := 1
FAULTS := 500
BACKEND := container
STEADY := 20m
soak:
	@[ "$$(id -u)" = 0 ] || { echo 'The soak mounts a small disk of its own, which takes root.' >&2; exit 2; }
	@.ci/install test
	$(TEST) -v -count=1 -timeout 0 ./test/soak -seed $(SEED) -faults $(FAULTS) -backend $(BACKEND) -steady $(STEADY)

# `make test-promises FIRST=2000 SEQUENCES=100` plays others. See docs/changes.md.
FIRST := 0
SEQUENCES := 2000
test-promises:
	go test -count=1 -timeout 0 ./session/workspace -run TestPromises -first $(FIRST) -sequences $(SEQUENCES)

test-long: build
	@.ci/install test
	$(TEST) -count=1 -timeout 180m -p 1 -tags long -run Long ./...

# `make test-nested FIRECRACKER=path ONLY=Firecracker` leaves out QEMU. See docs/tiers.md.
test-nested:
	@test -n "$(FIRECRACKER)" || { echo 'Name the binary: make test-nested FIRECRACKER=path' >&2; exit 2; }
	@.ci/install test
	FIRECRACKER="$(abspath $(FIRECRACKER))" $(TEST) -v -count=1 -timeout 120m -tags nested ./test/nested -run '/$(ONLY)'

# `make test-cluster RUN=MainJob/gvisor` runs some. It takes root. With COHORT_TEST_CLUSTER naming a cluster
# that `test/kube/cluster up` has started, it uses that one. Packages take turns, since tests restart the API server.
RUN :=
test-cluster:
	@[ "$$(id -u)" = 0 ] || { echo 'The test cluster makes namespaces and cgroups, which takes root.' >&2; exit 2; }
	@$(MAKE) --no-print-directory build
	@test/kube/cluster install
	test/kube/cluster run $(TEST) -v -count=1 -timeout 0 -p 1 -tags cluster -run 'Cluster.*$(RUN)' ./test/kube ./test

bench-cluster: build
	@test/kube/cluster install
	test/kube/cluster run $(TEST) -timeout 0 -tags cluster -run '^$$' -bench 'Cluster.*$(RUN)' -benchtime 1x ./test

lint:
	go vet -tags cluster,faults,long,nested,picture ./...
	go run $(GOLANGCI_LINT) run --build-tags cluster,faults,long,nested,picture ./...

# `make bench BENCH=Echo` runs some. The machine must be otherwise idle.
BENCH := .
bench: build bin/peers
	@.ci/install bench
	PATH="$(CURDIR)/bin/peers/bin:$$PATH" $(TEST) -timeout 90m -p 1 -run '^$$' -bench '$(BENCH)' ./...

# Debian's tmux is too old to be a fair peer, and it has no zellij.
bin/peers:
	micromamba create -q -y -p "$(CURDIR)/$@" -c conda-forge 'tmux>=3.6a' zellij

clean:
	rm -rf bin dist
