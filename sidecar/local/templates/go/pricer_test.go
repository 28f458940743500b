package main

import (
	"testing"

	"pricer/internal/streamlet"
)

func price(t *testing.T, order string) ([]streamlet.Emit, error) {
	t.Helper()
	handle, err := pricer.Start([]byte(`{"shipping-cents": 100}`))
	if err != nil {
		t.Fatal(err)
	}
	return handle(t.Context(), streamlet.Record{Key: []byte("c-1"), Value: []byte(order)})
}

func TestAnOrderGetsATotalAndKeepsItsKey(t *testing.T) {
	emits, err := price(t, `{"item": "tea", "quantity": 2, "cents": 450}`)
	if err != nil || len(emits) != 1 {
		t.Fatalf("got %d emits and the error %v, want one emit", len(emits), err)
	}
	if got, want := string(emits[0].Key), "c-1"; got != want {
		t.Errorf("key = %q, want %q", got, want)
	}
	want := `{"cents":450,"item":"tea","quantity":2,"total_cents":1000}`
	if got := string(emits[0].Value); got != want {
		t.Errorf("value = %s, want %s", got, want)
	}
}

func TestAnOrderWithoutAPriceFails(t *testing.T) {
	for _, order := range []string{`{"quantity": 2}`, `{"quantity": 2, "cents": null}`, `null`} {
		if _, err := price(t, order); err == nil {
			t.Errorf("%s was priced, want an error", order)
		}
	}
}
