package streamlet

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"pricer/internal/generated/packed"
)

const (
	partialAck = "partial-ack"
	// If the stream closed at once, the sidecar could drop answers that it has not read yet.
	closeDelay = time.Second
)

type conversation struct {
	*service
	handler         Handler
	maxMessageBytes int
	partialAck      bool
	batchTime       time.Duration

	sending sync.Mutex // gRPC allows one sender at a time.
	stream  packed.Streamlet_RunServer
}

// Run holds one conversation: a Start, any number of batches, and a Stop if it ends cleanly.
func (s *service) Run(stream packed.Streamlet_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	if start == nil {
		return status.Error(codes.FailedPrecondition, "the first message must be Start")
	}
	handler, err := s.streamlet.Start([]byte(start.ConfigJson))
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "cannot start: %v", err)
	}
	c := &conversation{
		service:         s,
		handler:         handler,
		maxMessageBytes: int(start.MaxMessageBytes),
		partialAck:      slices.Contains(first.GetOffer().GetFeatures(), partialAck),
		batchTime:       time.Duration(first.GetOffer().GetBatchTimeMs()) * time.Millisecond,
		stream:          stream,
	}
	ready := &packed.Ready{Features: []string{partialAck}}
	c.send(&packed.FromProcess{Message: &packed.FromProcess_Ready{Ready: ready}})

	batches := make(chan *packed.Batch)
	go c.receive(batches)
	var running sync.WaitGroup
	for {
		select {
		case batch, ok := <-batches:
			if !ok {
				running.Wait()
				return nil
			}
			running.Go(func() { c.process(batch) })
		case <-s.stopping.Done():
			running.Wait()
			time.Sleep(closeDelay)
			return status.Error(codes.Unavailable, "the streamlet is stopping")
		}
	}
}

// receive passes batches on, until a Stop or the end of the stream.
func (c *conversation) receive(batches chan<- *packed.Batch) {
	defer close(batches)
	for {
		message, err := c.stream.Recv()
		if err != nil || message.GetStop() != nil {
			return
		}
		if batch := message.GetBatch(); batch != nil && c.stopping.Err() == nil {
			select {
			case batches <- batch:
			case <-c.stopping.Done():
			}
		}
	}
}

// process runs a batch's records in order, and ends it with an acknowledgement or a Fail.
func (c *conversation) process(batch *packed.Batch) {
	ctx, deadline := c.stream.Context(), time.Now().Add(c.batchTime)
	answer := newAnswer(batch.BatchId)
	for i, source := range unpack(batch) {
		if ctx.Err() != nil {
			return // The next conversation gets the batch again.
		}
		canEndHere := c.partialAck && i > 0
		if canEndHere && (time.Now().After(deadline) || c.stopping.Err() != nil) {
			answer.AckFirst = uint32(i)
			break
		}
		emits, trace, err := c.handle(ctx, source)
		if err != nil && canEndHere {
			// The record comes again at the front of a batch, where it can fail alone.
			answer.AckFirst = uint32(i)
			break
		}
		if err != nil {
			c.send(&packed.FromProcess{Message: &packed.FromProcess_Fail{Fail: &packed.Fail{
				BatchId: batch.BatchId,
				Offset:  &source.Offset,
				Message: c.clip(err.Error()),
				Trace:   c.clip(trace),
			}}})
			return
		}
		for _, emit := range emits {
			if answer.size+emit.size() > c.maxMessageBytes {
				c.send(answer.message())
				answer = newAnswer(batch.BatchId)
			}
			answer.add(i, emit)
		}
	}
	answer.Ack = answer.AckFirst == 0
	c.send(answer.message())
}

// handle runs the handler, and checks that all of its emits can be sent before any is.
func (c *conversation) handle(ctx context.Context, source Record) (_ []diff, trace string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			trace, err = string(debug.Stack()), fmt.Errorf("panic: %v", cause)
		}
	}()
	// A copy, so that a change made in place still differs from the source.
	emits, err := c.handler(ctx, source.clone())
	if err != nil {
		return nil, "", err
	}
	diffs := make([]diff, len(emits))
	for i, emit := range emits {
		if !slices.ContainsFunc(c.streamlet.Outlets, func(p Port) bool { return p.Name == emit.Outlet }) {
			return nil, "", fmt.Errorf("the outlet %q is not declared", emit.Outlet)
		}
		diffs[i] = compare(source, emit)
		if answerBytes+diffs[i].size() > c.maxMessageBytes {
			return nil, "", fmt.Errorf("an emit to %q does not fit FLOW_MESSAGE_MAX_BYTES", emit.Outlet)
		}
	}
	return diffs, "", nil
}

// clip makes a failure's text fit a message, and a protobuf string, which must be UTF-8.
func (c *conversation) clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), c.maxMessageBytes/4)], "?")
}

func (c *conversation) send(message *packed.FromProcess) {
	c.sending.Lock()
	defer c.sending.Unlock()
	// An error ends the stream, which receive and process both notice.
	_ = c.stream.Send(message)
}
