import type { ConfigType } from "../generated/ankka/flow/v1/ankka_pb.js";

/** One stage of a pipeline. `Config` has a property for each parameter. */
export interface Streamlet<Config = unknown> {
  name: string;
  description?: string;
  inlets: Port[];
  outlets: Port[];
  parameters?: Parameter[];
  /**
   * Processes one record. Throwing fails it: its partition stalls, and it is delivered again until
   * it succeeds. The error's text is logged, so keep record contents out of it.
   *
   * A partition's records come in order. While one waits, those of other partitions run.
   */
  handle(record: KafkaRecord, config: Config): Emit[] | Promise<Emit[]>;
}

/** An inlet or an outlet, whose values are JSON. */
export interface Port {
  name: string;
  schemaName: string;
}

/** A setting that the pipeline gives. A DURATION or a MEMORY_SIZE arrives as text. */
export interface Parameter {
  key: string;
  type: keyof typeof ConfigType;
  /** Without one, the parameter is required. */
  default?: string;
  description?: string;
}

export interface KafkaRecord {
  readonly key: Buffer | null;
  readonly value: Buffer | null;
  readonly headers: readonly Header<Buffer>[];
  /** Milliseconds since the Unix epoch. */
  readonly timestamp: number | null;
  readonly inlet: string;
  readonly partition: number;
  readonly offset: bigint;
}

export interface Header<Value> {
  readonly key: string;
  readonly value: Value | null;
}

/** A string is written as UTF-8. */
export type Bytes = Uint8Array | string;

/** A record for an outlet. A part that is left out is the source record's, and is not sent back. */
export interface Emit {
  outlet: string;
  key?: Bytes | null;
  /** `null` is a tombstone. */
  value?: Bytes | null;
  /** In place of all the source's headers. */
  headers?: readonly Header<Bytes>[];
  /** `null` is the time at which the record is written. */
  timestamp?: number | null;
}
