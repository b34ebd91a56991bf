# Each target does its own set-up. Tools go into .tools, which git ignores.

.PHONY: build demo test lint clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/exeat ./cmd/exeat

demo: build
	bin/exeat demo

test:
	@sh scripts/test.sh

lint:
	@sh scripts/tool.sh golangci-lint
	.tools/bin/golangci-lint run ./...
	go vet ./...
	GOOS=darwin GOARCH=arm64 go vet ./...

clean:
	rm -rf bin .tools
