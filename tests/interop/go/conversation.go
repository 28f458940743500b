package main

// Forwarding takes no time, so each batch is answered before the next is read. A streamlet with
// real work would run its batches in goroutines, and send from one.

import (
	"context"

	"streamlet/generated/ankka"
	"streamlet/generated/packed"
)

const outlet = "out"

type ankkaStreamlet struct {
	ankka.UnimplementedStreamletServer
}

func (ankkaStreamlet) Run(stream ankka.Streamlet_RunServer) error {
	for {
		message, err := stream.Recv()
		if err != nil || message.GetStop() != nil {
			return err
		}
		batch := message.GetBatch()
		if batch == nil {
			continue
		}
		for _, input := range batch.Records {
			emit := &ankka.Emit{BatchId: batch.BatchId, Outlet: outlet, Record: input.Record}
			reply := &ankka.FromProcess{Message: &ankka.FromProcess_Emit{Emit: emit}}
			if err := stream.Send(reply); err != nil {
				return err
			}
		}
		ack := &ankka.Ack{BatchId: batch.BatchId}
		reply := &ankka.FromProcess{Message: &ankka.FromProcess_Ack{Ack: ack}}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
}

type packedStreamlet struct {
	packed.UnimplementedStreamletServer
}

func (packedStreamlet) Probe(context.Context, *ankka.Empty) (*ankka.Empty, error) {
	return &ankka.Empty{}, nil
}

func (packedStreamlet) Run(stream packed.Streamlet_RunServer) error {
	for {
		message, err := stream.Recv()
		if err != nil || message.GetStop() != nil {
			return err
		}
		reply := &packed.FromProcess{}
		switch received := message.Message.(type) {
		case *packed.ToProcess_Start:
			reply.Message = &packed.FromProcess_Ready{Ready: &packed.Ready{}}
		case *packed.ToProcess_Batch:
			reply.Message = &packed.FromProcess_Answer{Answer: forward(received.Batch)}
		default:
			continue
		}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
}

// forward names each record as a source and changes no part of it. The answer is smaller than
// the batch, so it never needs splitting.
func forward(batch *packed.Batch) *packed.Answer {
	count := batch.GetRecords().GetCount()
	sources := make([]int32, count)
	for i := range sources {
		sources[i] = int32(i)
	}
	emits := &packed.Emits{Outlet: outlet, Sources: sources, Parts: &packed.Columns{Count: count}}
	return &packed.Answer{BatchId: batch.BatchId, Emits: []*packed.Emits{emits}, Ack: true}
}
