// In place of the project's handler: it does what a record's value tells it to.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"pricer/internal/streamlet"
)

var pricer = streamlet.Streamlet{
	Name:    "obedient",
	Inlets:  []streamlet.Port{{Name: "in", SchemaName: "any.v1"}},
	Outlets: []streamlet.Port{{Name: "out", SchemaName: "any.v1"}, {Name: "other", SchemaName: "any.v1"}},
	Start:   func(json.RawMessage) (streamlet.Handler, error) { return obey, nil },
}

func obey(_ context.Context, record streamlet.Record) ([]streamlet.Emit, error) {
	emit := streamlet.Emit{Outlet: "out", Record: record}
	switch order, path, _ := strings.Cut(string(record.Value), " "); order {
	case "fail":
		return nil, errors.New("as told \xff" + strings.Repeat("é", 50_000))
	case "panic":
		panic("as told")
	case "stray":
		return []streamlet.Emit{emit, {Outlet: "nowhere"}}, nil
	case "huge":
		return []streamlet.Emit{emit, {Outlet: "out", Record: streamlet.Record{Value: make([]byte, 20_000)}}}, nil
	case "null":
		emit.Record = streamlet.Record{Headers: []streamlet.Header{{Key: "é"}, {Value: []byte{}}}}
	case "empty":
		emit.Record = streamlet.Record{Key: []byte{}, Value: []byte{}, Timestamp: time.UnixMilli(7)}
	case "edit":
		record.Value[0] = 'E'
	case "where":
		emit.Value = fmt.Append(nil, record.Inlet, " ", record.Partition, record.Offset)
	case "many":
		var emits []streamlet.Emit
		for n := range 200 {
			value := bytes.Repeat([]byte{byte(n)}, n)
			emit.Outlet, emit.Value = []string{"out", "other"}[n%2], value
			emit.Headers = []streamlet.Header{{Key: "n", Value: value}}
			emits = append(emits, emit)
		}
		return emits, nil
	case "await":
		log.Print("awaiting ", path)
		for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return []streamlet.Emit{emit}, nil
}
