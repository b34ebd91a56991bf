# Each target does its own set-up. Tools go into .tools, which git ignores.

.PHONY: build demo test test-clients lint clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/exeat ./cmd/exeat

demo: build
	bin/exeat demo

test:
	@sh scripts/test.sh

# Every real client, the quick ones too, with 4 GB of tools. Needs micromamba and Debian's apt-get.
test-clients:
	@sh scripts/packages.sh
	@sh scripts/clients-packages.sh
	@sh scripts/clients-protocols.sh
	go test -tags clients -count=1 -timeout=30m -v ./internal/clients
	@$(MAKE) test

lint:
	@sh scripts/tool.sh golangci-lint
	.tools/bin/golangci-lint run ./...
	go vet -tags clients ./...
	GOOS=darwin GOARCH=arm64 go vet ./...

clean:
	rm -rf bin .tools
