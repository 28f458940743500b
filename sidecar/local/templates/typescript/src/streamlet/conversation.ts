import { setTimeout as delay } from "node:timers/promises";
import { inspect } from "node:util";

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type ServerDuplexStream, status } from "@grpc/grpc-js";

import type { Start } from "../generated/ankka/flow/v1/ankka_pb.js";
import type * as packed from "../generated/flow/packed/v1/packed_pb.js";
import { ANSWER_BYTES, Answer, type Diff, diff, unpack } from "./columns.js";
import type { KafkaRecord, Streamlet } from "./types.js";

const PARTIAL_ACK = "partial-ack";
// If the stream closed at once, the sidecar could drop answers that it has not read yet.
const CLOSE_DELAY_MS = 1000;

type FromProcess = MessageInitShape<typeof packed.FromProcessSchema>;
export type Call = ServerDuplexStream<packed.ToProcess, FromProcess>;

/** Holds one conversation: a Start, any number of batches, and a Stop if it ends cleanly. */
export function converse(call: Call, streamlet: Streamlet, stopping: AbortSignal): void {
  const running = new Set<Promise<void>>();
  let conversation: Conversation | undefined;
  let closing = false;

  const fail = (code: status, details: string) => call.emit("error", { code, details });
  async function close() {
    if (closing) return;
    closing = true;
    await Promise.all(running);
    if (!stopping.aborted) return void call.end();
    await delay(CLOSE_DELAY_MS);
    fail(status.UNAVAILABLE, "the streamlet is stopping");
  }

  call.on("data", ({ message, offer }: packed.ToProcess) => {
    if (closing) return;
    if (message.case === "start") {
      try {
        conversation = new Conversation(call, streamlet, stopping, message.value, offer);
        call.write({ message: { case: "ready", value: { features: [PARTIAL_ACK] } } });
      } catch (error) {
        fail(status.INVALID_ARGUMENT, `cannot start: ${error}`);
      }
    } else if (!conversation) {
      fail(status.FAILED_PRECONDITION, "the first message must be Start");
    } else if (message.case === "batch") {
      const done = conversation.process(message.value).finally(() => running.delete(done));
      running.add(done);
    } else if (message.case === "stop") {
      void close();
    }
  });
  call.on("end", close);
  stopping.addEventListener("abort", close);
  call.on("close", () => stopping.removeEventListener("abort", close));
  if (stopping.aborted) void close();
}

class Conversation {
  private readonly config: unknown;

  constructor(
    private readonly call: Call,
    private readonly streamlet: Streamlet,
    private readonly stopping: AbortSignal,
    private readonly start: Start,
    private readonly offer?: packed.Offer,
  ) {
    this.config = JSON.parse(start.configJson);
  }

  /** Runs a batch's records in order, and ends it with an acknowledgement or a Fail. */
  async process(batch: packed.Batch): Promise<void> {
    const deadline = performance.now() + (this.offer?.batchTimeMs ?? 0);
    const partialAck = this.offer?.features.includes(PARTIAL_ACK);
    const records = unpack(batch);
    let answer = new Answer(batch.batchId);
    let done = 0;
    for (const record of records) {
      if (this.call.cancelled) return; // The next conversation gets the batch again.
      const canEndHere = partialAck && done > 0;
      if (canEndHere && (performance.now() >= deadline || this.stopping.aborted)) break;
      let emits: Diff[];
      try {
        emits = await this.handle(record);
      } catch (error) {
        // The record comes again at the front of a batch, where it can fail alone.
        if (canEndHere) break;
        const failure = { batchId: batch.batchId, offset: record.offset, ...this.explain(error) };
        return this.send({ case: "fail", value: failure });
      }
      for (const emit of emits) {
        if (answer.size + emit.size > this.start.maxMessageBytes) {
          this.send({ case: "answer", value: answer.pack() });
          answer = new Answer(batch.batchId);
        }
        answer.add(done, emit);
      }
      done++;
    }
    const verdict = done === records.length ? { ack: true } : { ackFirst: done };
    this.send({ case: "answer", value: { ...answer.pack(), ...verdict } });
  }

  /** Runs the handler, and checks that all of its emits can be sent before any is. */
  private async handle(record: KafkaRecord): Promise<Diff[]> {
    const emits = (await this.streamlet.handle(record, this.config)).map(diff);
    for (const { outlet, size } of emits) {
      if (!this.streamlet.outlets.some(({ name }) => name === outlet)) {
        throw new Error(`the outlet "${outlet}" is not declared`);
      }
      if (ANSWER_BYTES + size > this.start.maxMessageBytes) {
        throw new Error(`an emit to "${outlet}" does not fit FLOW_MESSAGE_MAX_BYTES`);
      }
    }
    return emits;
  }

  private explain(error: unknown) {
    // A character takes up to three bytes, and the two texts must fit one message.
    const clip = (text: string) => text.slice(0, this.start.maxMessageBytes / 8);
    return error instanceof Error
      ? { message: clip(String(error)), trace: clip(error.stack ?? "") }
      : { message: clip(inspect(error)) };
  }

  // The stream queues whole messages, so batches that overlap need no lock.
  private send(message: FromProcess["message"]): void {
    if (this.call.writable) this.call.write({ message });
  }
}
