# Each target does its own set-up. Tools go into .tools, which git ignores.

# Tests and linters share one build of each package. Without debug information it compiles faster.
test test-race test-quick lint: export GOFLAGS += -gcflags=all=-dwarf=false

.PHONY: build demo dist docs test test-race test-quick test-clients test-deploy bench soak fuzz lint clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/exeat ./cmd/exeat

demo: build
	bin/exeat demo

test:
	@sh scripts/test.sh

# The packages that start goroutines, under the race detector. Needs a C compiler.
test-race:
	@sh scripts/test.sh race

# The tests that need no Vault, PostgreSQL or network lab.
test-quick:
	@sh scripts/test-quick.sh

# Every real client, the quick ones too, with 4 GB of tools. Needs micromamba and Debian's apt-get.
test-clients:
	@sh scripts/packages.sh
	@sh scripts/clients-packages.sh
	@sh scripts/clients-protocols.sh
	go test -tags clients -count=1 -timeout=60m -v ./test/clients
	@$(MAKE) test

# The generated page of the manual.
docs:
	UPDATE_GOLDEN=1 go test ./cmd/exeat -run CommandReference

# Tarballs and packages, in dist.
dist:
	@sh scripts/dist.sh

# Docker, Compose, Kubernetes, CI, the packages, and all of verify under each policy. Needs root, micromamba and Debian's apt-get.
test-deploy:
	@sh scripts/packages.sh
	@for tools in scripts/deploy-*.sh; do sh "$$tools" || exit; done
	go test -tags deploy -count=1 -p 1 -timeout=40m -v ./test/deploy/...
	go test -count=1 ./internal/tools/verify -thorough

# The tables of docs/performance.md. Needs two idle cores, micromamba and Debian's apt-get.
bench: build
	@sh scripts/bench.sh $(ARGS)

# Mixed traffic, faults and floods, for about 22 minutes.
soak:
	@sh scripts/soak.sh $(ARGS)

# Each fuzz target in turn, for FUZZTIME.
fuzz:
	@sh scripts/fuzz.sh $(FUZZTIME)

lint:
	@sh scripts/tool.sh golangci-lint
	.tools/bin/golangci-lint run ./...
	go run ./test/style .
	go vet -tags clients,deploy,soak ./...
	GOOS=darwin GOARCH=arm64 go vet ./...

clean:
	rm -rf bin dist .tools
