package streamlet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"

	"pricer/internal/generated/ankka"
	"pricer/internal/generated/packed"
)

// Within the 30 seconds that Kubernetes allows by default.
const stopTimeout = 20 * time.Second

// Serve listens on loopback at FLOW_PROCESS_PORT until ctx ends, and then answers the batches
// that are running.
func Serve(ctx context.Context, streamlet Streamlet) error {
	port := cmp.Or(os.Getenv("FLOW_PROCESS_PORT"), "9010")
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return err
	}
	// The sidecar keeps to a limit of its own, which may be above gRPC's default.
	server := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32))
	service := &service{streamlet: streamlet, stopping: ctx}
	ankka.RegisterDiscoveryServer(server, service)
	packed.RegisterStreamletServer(server, service)
	log.Printf("streamlet %s is listening on %s", streamlet.Name, listener.Addr())

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	log.Print("stopping")
	go server.GracefulStop()
	select {
	case <-served:
		log.Print("stopped")
		return nil
	case <-time.After(stopTimeout):
		return fmt.Errorf("a batch was still running after %v", stopTimeout)
	}
}

type service struct {
	ankka.UnimplementedDiscoveryServer
	packed.UnimplementedStreamletServer
	streamlet Streamlet
	stopping  context.Context
}

func (s *service) Discover(context.Context, *ankka.SidecarInfo) (*ankka.Spec, error) {
	descriptor := &ankka.StreamletDescriptor{
		Name:        s.streamlet.Name,
		Description: s.streamlet.Description,
		Inlets:      describe(s.streamlet.Inlets),
		Outlets:     describe(s.streamlet.Outlets),
	}
	for _, p := range s.streamlet.Parameters {
		descriptor.ConfigParameters = append(descriptor.ConfigParameters, &ankka.ConfigParameter{
			Key: p.Key, Type: p.Type, DefaultValue: p.Default, Description: p.Description,
		})
	}
	return &ankka.Spec{ProtocolVersion: "1.0", Streamlet: descriptor}, nil
}

func describe(ports []Port) []*ankka.Port {
	var described []*ankka.Port
	for _, port := range ports {
		digest := sha256.Sum256([]byte(port.SchemaName))
		described = append(described, &ankka.Port{Name: port.Name, Contract: &ankka.Contract{
			Format:      "json",
			SchemaName:  port.SchemaName,
			Fingerprint: base64.StdEncoding.EncodeToString(digest[:]),
		}})
	}
	return described
}

func (*service) ReportError(_ context.Context, report *ankka.Problems) (*ankka.Empty, error) {
	for _, problem := range report.Problems {
		log.Printf("refused by the sidecar: %s", problem.Message)
	}
	return &ankka.Empty{}, nil
}

func (*service) Probe(context.Context, *ankka.Empty) (*ankka.Empty, error) {
	return &ankka.Empty{}, nil
}
