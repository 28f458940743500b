package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"pricer/internal/streamlet"
)

var pricer = streamlet.Streamlet{
	Name:        "pricer",
	Description: "Adds a total to each order.",
	Inlets:      []streamlet.Port{{Name: "in", SchemaName: "orders.v1"}},
	Outlets:     []streamlet.Port{{Name: "out", SchemaName: "priced-orders.v1"}},
	Parameters: []streamlet.Parameter{{
		Key:         "shipping-cents",
		Type:        streamlet.Integer,
		Default:     "500",
		Description: "Added to each total.",
	}},
	Start: func(config json.RawMessage) (streamlet.Handler, error) {
		var p prices
		if err := json.Unmarshal(config, &p); err != nil {
			return nil, err
		}
		return p.handle, nil
	},
}

type prices struct {
	ShippingCents int64 `json:"shipping-cents"`
}

// handle prices one order. An error fails the record, and it is delivered again.
func (p prices) handle(_ context.Context, record streamlet.Record) ([]streamlet.Emit, error) {
	// A map, so that the fields which we do not read are passed on.
	var order map[string]json.RawMessage
	if err := json.Unmarshal(record.Value, &order); err != nil {
		return nil, fmt.Errorf("reading the order: %w", err)
	}
	quantity, quantityErr := integer(order, "quantity")
	cents, centsErr := integer(order, "cents")
	if err := errors.Join(quantityErr, centsErr); err != nil {
		return nil, err
	}
	order["total_cents"] = fmt.Append(nil, quantity*cents+p.ShippingCents)

	priced, err := json.Marshal(order)
	if err != nil {
		return nil, err
	}
	// The new record keeps the key and headers of the old one.
	record.Value = priced
	return []streamlet.Emit{{Outlet: "out", Record: record}}, nil
}

func integer(order map[string]json.RawMessage, field string) (int64, error) {
	var number *int64
	if json.Unmarshal(order[field], &number) != nil || number == nil {
		return 0, fmt.Errorf("the order has no integer %q", field)
	}
	return *number, nil
}
