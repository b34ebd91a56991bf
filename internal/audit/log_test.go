package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func open(t *testing.T, path string) *Log {
	t.Helper()
	log, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = log.Close() })
	return log
}

func lines(t *testing.T, path string) [][]byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Split(bytes.TrimSuffix(data, []byte("\n")), []byte("\n"))
}

func TestWritersShareAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	var writers sync.WaitGroup
	for _, log := range []*Log{open(t, path), open(t, path)} {
		for range 200 {
			writers.Go(func() {
				if err := log.Write(Record{Kind: HTTP, Path: strings.Repeat("/long", 5000)}); err != nil {
					t.Error(err)
				}
			})
		}
	}
	writers.Wait()
	last := map[string]uint64{}
	for _, line := range lines(t, path) {
		var r Record
		if err := json.Unmarshal(line, &r); err != nil || r.Seq != last[r.Writer]+1 || len(line) > 2*maxText {
			t.Fatalf("after seq %d came %s, %v", last[r.Writer], line, err)
		}
		last[r.Writer] = r.Seq
	}
	if n := len(lines(t, path)); n != 400 || len(last) != 2 {
		t.Errorf("got %d lines from %d writers", n, len(last))
	}
}

func TestATornLineDoesNotSpoilTheNext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	if err := os.WriteFile(path, []byte(`{"v":1,"wri`), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := open(t, path).Write(Record{Kind: DNS}); err != nil {
		t.Fatal(err)
	}
	if got := lines(t, path); len(got) != 2 || !json.Valid(got[1]) {
		t.Errorf("the file holds %q", got)
	}
}

func TestADeletedFileIsAFailure(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	log := open(t, path)
	if err := log.Check(); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if log.Check() == nil || log.Write(Record{}) == nil {
		t.Error("a deleted log passed as working")
	}
	if err := log.Close(); err == nil || !strings.Contains(err.Error(), "1 records could not be written") {
		t.Errorf("Close = %v", err)
	}
}

func TestAStalledPipeIsAFailure(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil || runtime.GOOS != "linux" {
		t.Skip("only Linux has deadlines on named pipes")
	}
	reader, _ := os.OpenFile(path, os.O_RDWR, 0)
	defer reader.Close()
	log, err := Open(path)
	for err == nil {
		err = log.Write(Record{Kind: DNS})
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) || log.Check() == nil || log.Close() == nil {
		t.Errorf("got %v", err)
	}
}

func TestStoredRecordsOpenWhole(t *testing.T) {
	for _, line := range lines(t, "../../testdata/formats/audit-v1.jsonl") {
		var r Record
		if err := json.Unmarshal(line, &r); err != nil {
			t.Fatal(err)
		}
		if again, _ := json.Marshal(r); !bytes.Equal(again, line) {
			t.Errorf("stored %s\nread as %s", line, again)
		}
	}
}
