package postgres

import (
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
)

func TestDescribeBinary(t *testing.T) {
	for _, test := range []struct {
		oid         uint32
		value, want string
	}{
		{pgtype.BoolOID, "\x01", "true (bool)"},
		{pgtype.BoolOID, "\x02", `\x02 (bool)`},
		{pgtype.Int8OID, "\xff\xff\xff\xff\xff\xff\xff\xfe", "-2 (int8)"},
		{pgtype.Int8OID, "\x01", `\x01 (int8)`},
		{pgtype.Float8OID, "\x3f\xf8\x00\x00\x00\x00\x00\x00", "1.5 (float8)"},
		{pgtype.NumericOID, "\x00\x02\x00\x00\x00\x00\x00\x02\x00\x0c\x13\x88", "12.50 (numeric)"},
		{pgtype.UUIDOID, "0123456789abcdef", "30313233-3435-3637-3839-616263646566 (uuid)"},
		{pgtype.DateOID, "\x00\x00\x00\x01", "2000-01-02T00:00:00Z (date)"},
		{pgtype.JSONBOID, "\x01[1]", `"[1]" (jsonb)`},
		{pgtype.TextOID, "a\n-- $2 = 1", `"a\n-- $2 = 1" (text)`},
		{pgtype.ByteaOID, "\x00\xff", `\x00ff (bytea)`},
		{99999, "happy", `"happy" (binary, type 99999)`},
	} {
		if got := describeBinary(pgtype.NewMap(), test.oid, []byte(test.value)); got != test.want {
			t.Errorf("%q of type %d is shown as %s, want %s", test.value, test.oid, got, test.want)
		}
	}
}
