package streamlet

import (
	"bytes"
	"slices"
	"time"

	"pricer/internal/generated/packed"
)

// What a number column holds in place of a length, a count or a time.
const (
	null       = -1
	asInSource = -2
)

// Upper bounds on what protobuf adds to the bytes of each.
const (
	answerBytes = 32
	outletBytes = 96
	emitBytes   = 24
	headerBytes = 8
)

func unpack(batch *packed.Batch) []Record {
	c := batch.GetRecords()
	records := make([]Record, c.GetCount())
	header := 0
	for i := range records {
		r := &records[i]
		r.Inlet, r.Partition, r.Offset = batch.Inlet, batch.Partition, c.Offsets[i]
		r.Key = take(&c.Keys, c.KeyLengths[i])
		r.Value = take(&c.Values, c.ValueLengths[i])
		if c.Timestamps[i] != null {
			r.Timestamp = time.UnixMilli(c.Timestamps[i])
		}
		for range c.HeaderCounts[i] {
			r.Headers = append(r.Headers, Header{
				Key:   string(take(&c.HeaderKeys, c.HeaderKeyLengths[header])),
				Value: take(&c.HeaderValues, c.HeaderValueLengths[header]),
			})
			header++
		}
	}
	return records
}

// take cuts one part off the front of a column.
func take(column *[]byte, length int32) []byte {
	switch length {
	case null:
		return nil
	case 0:
		return []byte{} // A slice of a nil column would be nil.
	}
	part := (*column)[:length]
	*column = (*column)[length:]
	return part
}

func (r Record) clone() Record {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, header := range r.Headers {
		r.Headers[i].Value = bytes.Clone(header.Value)
	}
	return r
}

// A diff is an emit without the parts that its source has too.
type diff struct {
	outlet                              string
	key, value                          []byte
	headers                             []Header
	keyLength, valueLength, headerCount int32
	timestamp                           int64
}

func compare(source Record, emit Emit) diff {
	d := diff{outlet: emit.Outlet, keyLength: asInSource, valueLength: asInSource, headerCount: asInSource}
	if !same(source.Key, emit.Key) {
		d.key, d.keyLength = emit.Key, length(emit.Key)
	}
	if !same(source.Value, emit.Value) {
		d.value, d.valueLength = emit.Value, length(emit.Value)
	}
	sameHeader := func(a, b Header) bool { return a.Key == b.Key && same(a.Value, b.Value) }
	if !slices.EqualFunc(source.Headers, emit.Headers, sameHeader) {
		d.headers, d.headerCount = emit.Headers, int32(len(emit.Headers))
	}
	switch {
	case emit.Timestamp.IsZero():
		d.timestamp = null
	case emit.Timestamp.Equal(source.Timestamp):
		d.timestamp = asInSource
	default:
		d.timestamp = emit.Timestamp.UnixMilli()
	}
	return d
}

func same(a, b []byte) bool {
	return length(a) == length(b) && bytes.Equal(a, b)
}

func length(part []byte) int32 {
	if part == nil {
		return null
	}
	return int32(len(part))
}

// size is the most that it adds to an answer, which is when it is the first for its outlet.
func (d diff) size() int {
	size := outletBytes + len(d.outlet) + emitBytes + len(d.key) + len(d.value)
	for _, header := range d.headers {
		size += headerBytes + len(header.Key) + len(header.Value)
	}
	return size
}

// An answer gathers emits into columns, and keeps an upper bound on its encoded size.
type answer struct {
	*packed.Answer
	size int
}

func newAnswer(batchID uint64) *answer {
	return &answer{&packed.Answer{BatchId: batchID}, answerBytes}
}

// add appends an emit that comes from the batch's record at the index source.
func (a *answer) add(source int, d diff) {
	a.size += d.size()
	i := slices.IndexFunc(a.Emits, func(e *packed.Emits) bool { return e.Outlet == d.outlet })
	if i >= 0 {
		a.size -= outletBytes + len(d.outlet)
	} else {
		i = len(a.Emits)
		a.Emits = append(a.Emits, &packed.Emits{Outlet: d.outlet, Parts: &packed.Columns{}})
	}
	a.Emits[i].Sources = append(a.Emits[i].Sources, int32(source))
	c := a.Emits[i].Parts
	c.Count++
	c.Timestamps = append(c.Timestamps, d.timestamp)
	c.KeyLengths, c.Keys = append(c.KeyLengths, d.keyLength), append(c.Keys, d.key...)
	c.ValueLengths, c.Values = append(c.ValueLengths, d.valueLength), append(c.Values, d.value...)
	c.HeaderCounts = append(c.HeaderCounts, d.headerCount)
	for _, header := range d.headers {
		c.HeaderKeyLengths = append(c.HeaderKeyLengths, int32(len(header.Key)))
		c.HeaderKeys = append(c.HeaderKeys, header.Key...)
		c.HeaderValueLengths = append(c.HeaderValueLengths, length(header.Value))
		c.HeaderValues = append(c.HeaderValues, header.Value...)
	}
}

func (a *answer) message() *packed.FromProcess {
	return &packed.FromProcess{Message: &packed.FromProcess_Answer{Answer: a.Answer}}
}
