import type { Batch } from "../generated/flow/packed/v1/packed_pb.js";
import type { Bytes, Emit, KafkaRecord } from "./types.js";

// What a number column holds in place of a length, a count or a time.
const NULL = -1;
const AS_IN_SOURCE = -2;

// Upper bounds on what protobuf adds to the bytes of each.
export const ANSWER_BYTES = 32;
const OUTLET_BYTES = 160; // With the longest name.
const EMIT_BYTES = 24;
const HEADER_BYTES = 8;

export function unpack({ inlet, partition, records: columns }: Batch): KafkaRecord[] {
  if (!columns) return [];
  const nextKey = reader(columns.keyLengths, columns.keys);
  const nextValue = reader(columns.valueLengths, columns.values);
  const nextHeaderKey = reader(columns.headerKeyLengths, columns.headerKeys);
  const nextHeaderValue = reader(columns.headerValueLengths, columns.headerValues);
  const nextHeader = () => ({ key: nextHeaderKey()!.toString(), value: nextHeaderValue() });
  return columns.offsets.map((offset, i) => {
    const timestamp = Number(columns.timestamps[i]);
    return {
      key: nextKey(),
      value: nextValue(),
      headers: Array.from({ length: columns.headerCounts[i]! }, nextHeader),
      timestamp: timestamp === NULL ? null : timestamp,
      inlet,
      partition,
      offset,
    };
  });
}

/** Gives a function that returns the column's next part. */
function reader(lengths: number[], column: Uint8Array): () => Buffer | null {
  const bytes = Buffer.from(column.buffer, column.byteOffset, column.length);
  let index = 0;
  let position = 0;
  return () => {
    const length = lengths[index++]!;
    return length === NULL ? null : bytes.subarray(position, (position += length));
  };
}

interface Part {
  length: number;
  bytes: Uint8Array;
}

const NO_BYTES = new Uint8Array();

function part(given: Bytes | null | undefined): Part {
  if (given === undefined) return { length: AS_IN_SOURCE, bytes: NO_BYTES };
  if (given === null) return { length: NULL, bytes: NO_BYTES };
  // A copy, since the handler may use its buffer again before the answer is sent.
  const bytes = Buffer.from(given);
  return { length: bytes.length, bytes };
}

/** What an emit changes in its source, and the most that this adds to an answer's size. */
export type Diff = ReturnType<typeof diff>;

export function diff(emit: Emit) {
  const key = part(emit.key);
  const value = part(emit.value);
  const headers = (emit.headers ?? []).map((header) => ({
    key: part(header.key),
    value: part(header.value ?? null),
  }));
  const headerCount = emit.headers?.length ?? AS_IN_SOURCE;
  const timestamp = BigInt(emit.timestamp === undefined ? AS_IN_SOURCE : (emit.timestamp ?? NULL));
  if (timestamp !== BigInt.asIntN(64, timestamp)) throw new RangeError("the timestamp is too large");
  let size = OUTLET_BYTES + EMIT_BYTES + key.bytes.length + value.bytes.length;
  for (const { key, value } of headers) size += HEADER_BYTES + key.length + value.bytes.length;
  return { outlet: emit.outlet, key, value, headers, headerCount, timestamp, size };
}

/** Gathers emits by outlet, and keeps an upper bound on their encoded size. */
export class Answer {
  size = ANSWER_BYTES;
  private readonly outlets = new Map<string, { sources: number[]; emits: Diff[] }>();

  constructor(private readonly batchId: bigint) {}

  /** Appends an emit that comes from the batch's record at the index `source`. */
  add(source: number, emit: Diff): void {
    const outlet = this.outlets.get(emit.outlet) ?? { sources: [], emits: [] };
    this.size += emit.size - (outlet.emits.length > 0 ? OUTLET_BYTES : 0);
    outlet.sources.push(source);
    outlet.emits.push(emit);
    this.outlets.set(emit.outlet, outlet);
  }

  pack() {
    const emits = Array.from(this.outlets, ([outlet, { sources, emits }]) => {
      return { outlet, sources, parts: toColumns(emits) };
    });
    return { batchId: this.batchId, emits };
  }
}

function toColumns(emits: Diff[]) {
  const headers = emits.flatMap((emit) => emit.headers);
  return {
    count: emits.length,
    timestamps: emits.map((emit) => emit.timestamp),
    keyLengths: emits.map((emit) => emit.key.length),
    keys: Buffer.concat(emits.map((emit) => emit.key.bytes)),
    valueLengths: emits.map((emit) => emit.value.length),
    values: Buffer.concat(emits.map((emit) => emit.value.bytes)),
    headerCounts: emits.map((emit) => emit.headerCount),
    headerKeyLengths: headers.map((header) => header.key.length),
    headerKeys: Buffer.concat(headers.map((header) => header.key.bytes)),
    headerValueLengths: headers.map((header) => header.value.length),
    headerValues: Buffer.concat(headers.map((header) => header.value.bytes)),
  };
}
