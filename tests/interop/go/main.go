// A streamlet that passes every record from its inlet "in" to its outlet "out".
//
// It needs only proto/ and what docs/protocol.md says, and no SDK. tests/support/go_streamlet.py
// generates its stubs and builds it.
package main

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"google.golang.org/grpc"

	"streamlet/generated/ankka"
	"streamlet/generated/packed"
)

// Large enough for several batches. A fixed window also spares the pings that would size one.
const windowBytes = 16 << 20

func main() {
	servePacked := flag.Bool("packed", true, "serve flow.packed.v1 as well as ankka.flow.v1")
	schema := flag.String("schema", "record.v1", "the schema name of both ports")
	flag.Parse()

	listener, err := listen()
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(
		// The sidecar keeps to its own limit, which may be above gRPC's default.
		grpc.MaxRecvMsgSize(1<<31-1),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
		grpc.ReadBufferSize(256<<10),
		grpc.WriteBufferSize(256<<10),
	)
	ankka.RegisterDiscoveryServer(server, discovery{schema: *schema})
	ankka.RegisterStreamletServer(server, ankkaStreamlet{})
	if *servePacked {
		packed.RegisterStreamletServer(server, packedStreamlet{})
	}

	stopped, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	context.AfterFunc(stopped, server.Stop)

	fmt.Println("listening on", listener.Addr())
	if err := server.Serve(listener); err != nil && stopped.Err() == nil {
		log.Fatal(err)
	}
}

func listen() (net.Listener, error) {
	if path, ok := strings.CutPrefix(os.Getenv("FLOW_PROCESS_ADDRESS"), "unix:"); ok {
		// A streamlet that was killed leaves its socket behind.
		if file, err := os.Lstat(path); err == nil && file.Mode()&os.ModeSocket != 0 {
			if err := os.Remove(path); err != nil {
				return nil, err
			}
		}
		return net.Listen("unix", path)
	}
	port := os.Getenv("FLOW_PROCESS_PORT")
	if port == "" {
		port = "9010"
	}
	return net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
}

type discovery struct {
	ankka.UnimplementedDiscoveryServer
	schema string
}

func (d discovery) Discover(context.Context, *ankka.SidecarInfo) (*ankka.Spec, error) {
	digest := sha256.Sum256([]byte(d.schema))
	contract := &ankka.Contract{
		Format:      "json",
		SchemaName:  d.schema,
		Fingerprint: base64.StdEncoding.EncodeToString(digest[:]),
	}
	return &ankka.Spec{
		ProtocolVersion: "1.0",
		Streamlet: &ankka.StreamletDescriptor{
			Name:    "pass-through",
			Inlets:  []*ankka.Port{{Name: "in", Contract: contract}},
			Outlets: []*ankka.Port{{Name: outlet, Contract: contract}},
		},
	}, nil
}

func (discovery) ReportError(_ context.Context, report *ankka.Problems) (*ankka.Empty, error) {
	for _, problem := range report.Problems {
		log.Printf("refused by the sidecar: %q", problem.Message)
	}
	return &ankka.Empty{}, nil
}
