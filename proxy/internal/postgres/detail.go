package postgres

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/exeat/exeat/internal/protocol/content"
)

// This file writes what an approver sees. An approval is bound to that text, so different values must never look
// the same.

// describe returns the statement, with those that it executes and the values that are bound to it.
func (p plan) describe(bind *pgproto3.Bind, types []uint32) string {
	var text strings.Builder
	text.WriteString(p.query.text)
	for _, prepared := range p.prepared {
		fmt.Fprintf(&text, "\n-- may execute what was prepared by:\n%s", prepared)
	}
	if bind == nil {
		return text.String()
	}
	known := pgtype.NewMap()
	for i, value := range bind.Parameters {
		if text.Len() > content.Limit {
			break // Admit refuses to ask about so long a text.
		}
		fmt.Fprintf(&text, "\n-- $%d = ", i+1)
		switch {
		case value == nil:
			text.WriteString("NULL")
		case !isBinary(bind, i):
			text.WriteString(strconv.Quote(string(value)))
		case i < len(types):
			text.WriteString(describeBinary(known, types[i], value))
		default:
			text.WriteString(describeBytes(value) + " (binary)")
		}
	}
	return text.String()
}

func hasBinaryValues(bind *pgproto3.Bind) bool {
	return slices.Contains(bind.ParameterFormatCodes, pgproto3.BinaryFormat)
}

// isBinary reports whether a value is binary. A single format code is for all values.
func isBinary(bind *pgproto3.Bind, i int) bool {
	codes := bind.ParameterFormatCodes
	if len(codes) == 1 {
		i = 0
	}
	return i < len(codes) && codes[i] == pgproto3.BinaryFormat
}

func describeBinary(known *pgtype.Map, oid uint32, value []byte) string {
	t, isKnown := known.TypeForOID(oid)
	if !isKnown {
		return fmt.Sprintf("%s (binary, type %d)", describeBytes(value), oid)
	}
	if array, isArray := t.Codec.(*pgtype.ArrayCodec); isArray {
		if elements, isList := describeList(known, array.ElementType, value); isList {
			return fmt.Sprintf("%s (%s[])", elements, array.ElementType.Name)
		}
	}
	return fmt.Sprintf("%s (%s)", describeScalar(known, t, value), t.Name)
}

// decodedTypes are those that pgtype decodes in memory that the value's size bounds.
var decodedTypes = []uint32{
	pgtype.BoolOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID,
	pgtype.Float8OID, pgtype.NumericOID, pgtype.UUIDOID, pgtype.DateOID, pgtype.TimeOID, pgtype.TimestampOID,
	pgtype.TimestamptzOID, pgtype.IntervalOID, pgtype.InetOID, pgtype.CIDROID,
}

func describeScalar(known *pgtype.Map, t *pgtype.Type, value []byte) string {
	if t.OID == pgtype.JSONBOID && len(value) > 0 && value[0] == 1 {
		return describeBytes(value[1:]) // The first byte is the format's version.
	}
	if !slices.Contains(decodedTypes, t.OID) || (t.OID == pgtype.NumericOID && !isModestNumber(value)) {
		return describeBytes(value)
	}
	decoded, err := t.Codec.DecodeDatabaseSQLValue(known, t.OID, pgtype.BinaryFormatCode, value)
	if err != nil || !isCanonical(known, t, value) {
		return describeBytes(value)
	}
	if moment, isTime := decoded.(time.Time); isTime {
		return moment.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Sprint(decoded)
}

// isCanonical reports whether a value is the usual form of what pgtype takes it for. The server may read any other
// form differently: for it, a boolean 2 is true.
func isCanonical(known *pgtype.Map, t *pgtype.Type, value []byte) bool {
	decoded, err := t.Codec.DecodeValue(known, t.OID, pgtype.BinaryFormatCode, value)
	if err != nil {
		return false
	}
	encoded, err := known.Encode(t.OID, pgtype.BinaryFormatCode, decoded, nil)
	return err == nil && bytes.Equal(encoded, value)
}

// isModestNumber reports whether a binary numeric is short when written out. Ten bytes can stand for a hundred
// thousand digits.
func isModestNumber(value []byte) bool {
	const headerSize, most = 8, 100
	if len(value) < headerSize || len(value) > most {
		return false
	}
	weight := int16(binary.BigEndian.Uint16(value[2:]))
	scale := binary.BigEndian.Uint16(value[6:])
	return -most < weight && weight < most && scale < most
}

// describeList writes a binary array that has one dimension, whose index starts at 1.
func describeList(known *pgtype.Map, element *pgtype.Type, value []byte) (_ string, isList bool) {
	// The header has the number of dimensions, flags, the element's type, the length and the first index.
	const headerSize, null = 20, 1<<32 - 1
	word := binary.BigEndian.Uint32
	if len(value) < headerSize || word(value) != 1 || word(value[16:]) != 1 {
		return "", false
	}
	var elements []string
	for rest := value[headerSize:]; len(rest) > 0; {
		if len(rest) < lengthSize || len(elements) == maxListElements {
			return "", false
		}
		size := word(rest)
		rest = rest[lengthSize:]
		switch {
		case size == null:
			elements = append(elements, "NULL")
		case int64(size) > int64(len(rest)):
			return "", false
		default:
			elements = append(elements, describeScalar(known, element, rest[:size]))
			rest = rest[size:]
		}
	}
	return "{" + strings.Join(elements, ", ") + "}", uint32(len(elements)) == word(value[12:])
}

// maxListElements bounds the arrays that are decoded. Longer ones are shown as bytes.
const maxListElements = 10_000

// describeBytes writes bytes as a quoted text if they are one, and otherwise in hexadecimal.
func describeBytes(value []byte) string {
	text := string(value)
	isOdd := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isOdd) {
		return strconv.Quote(text)
	}
	return `\x` + hex.EncodeToString(value)
}
