// Package streamlet serves a Handler to the sidecar, over the protocol flow.packed.v1.
package streamlet

import (
	"context"
	"encoding/json"
	"time"

	"pricer/internal/generated/ankka"
)

// A Streamlet is one stage of a pipeline.
type Streamlet struct {
	Name        string
	Description string
	Inlets      []Port
	Outlets     []Port
	Parameters  []Parameter
	// Start is called each time that a sidecar connects, with every parameter in a JSON object.
	// An error turns the sidecar down, and it tries again.
	Start func(config json.RawMessage) (Handler, error)
}

// A Handler processes one record. An error or a panic fails it: its partition stalls, and it is
// delivered again until it succeeds. The error's text is logged, so keep record contents out of it.
//
// A partition's records come in order, and different partitions run concurrently. ctx ends when
// the sidecar has gone, and the record will then be delivered again.
type Handler func(ctx context.Context, record Record) ([]Emit, error)

// A Port is an inlet or an outlet, whose values are JSON.
type Port struct {
	Name       string
	SchemaName string
}

// A Parameter is a setting that the pipeline gives. One with no Default is required.
type Parameter struct {
	Key         string
	Type        ankka.ConfigType
	Default     string
	Description string
}

// The types of a Parameter. A Duration or a MemorySize arrives as text.
const (
	String     = ankka.ConfigType_STRING
	Integer    = ankka.ConfigType_INTEGER
	Double     = ankka.ConfigType_DOUBLE
	Boolean    = ankka.ConfigType_BOOLEAN
	Duration   = ankka.ConfigType_DURATION
	MemorySize = ankka.ConfigType_MEMORY_SIZE
)

// A Record is a Kafka record. A nil slice is Kafka's null, which differs from an empty one.
type Record struct {
	Key     []byte
	Value   []byte
	Headers []Header
	// Timestamp is zero if there is none. An emit then gets the time at which it is written.
	Timestamp time.Time

	// Where it was read. An emit ignores these.
	Inlet     string
	Partition int32
	Offset    int64
}

// A Header is one of a record's headers. Keys may repeat.
type Header struct {
	Key   string
	Value []byte
}

// An Emit is a record for an outlet. Only what differs from the handler's record is sent back.
type Emit struct {
	Outlet string
	Record
}
