// Pricer is a streamlet that adds a total to each order.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"pricer/internal/streamlet"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	if err := streamlet.Serve(ctx, pricer); err != nil {
		log.Fatal(err)
	}
}
