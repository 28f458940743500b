import { createHash } from "node:crypto";
import { once } from "node:events";
import { promisify } from "node:util";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { DescService, Message, MessageInitShape } from "@bufbuild/protobuf";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import type { handleUnaryCall, ServiceDefinition } from "@grpc/grpc-js";

import * as ankka from "../generated/ankka/flow/v1/ankka_pb.js";
import * as packed from "../generated/flow/packed/v1/packed_pb.js";
import { type Call, converse } from "./conversation.js";
import type { Port, Streamlet } from "./types.js";

// Within the 30 seconds that Kubernetes allows by default.
const STOP_TIMEOUT_MS = 20_000;

/** Listens on loopback at FLOW_PROCESS_PORT until a signal, and then answers the running batches. */
export async function serve<Config>(streamlet: Streamlet<Config>): Promise<void> {
  const stopping = new AbortController();
  // The sidecar keeps to a limit of its own, which may be above gRPC's default.
  const server = new Server({ "grpc.max_receive_message_length": -1 });
  server.addService(definition(ankka.Discovery), {
    discover: unary(() => describe(streamlet)),
    reportError: unary(({ problems }: ankka.Problems) => {
      for (const { message } of problems) console.error(`refused by the sidecar: ${message}`);
      return {};
    }),
  });
  server.addService(definition(packed.Streamlet), {
    probe: unary(() => ({})),
    run: (call: Call) => converse(call, streamlet, stopping.signal),
  });
  const address = `127.0.0.1:${process.env.FLOW_PROCESS_PORT || 9010}`;
  await promisify(server.bindAsync).call(server, address, ServerCredentials.createInsecure());

  // Not `once`: a signal to the process group comes a second time, by way of npm.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => stopping.abort());
  console.log(`streamlet ${streamlet.name} is listening on ${address}`);
  await once(stopping.signal, "abort");

  console.log("stopping");
  const timeout = setTimeout(() => {
    throw new Error(`a batch was still running after ${STOP_TIMEOUT_MS} ms`);
  }, STOP_TIMEOUT_MS);
  await promisify(server.tryShutdown).call(server);
  clearTimeout(timeout);
  console.log("stopped");
}

function describe(streamlet: Streamlet): MessageInitShape<typeof ankka.SpecSchema> {
  const port = ({ name, schemaName }: Port) => {
    const fingerprint = createHash("sha256").update(schemaName).digest("base64");
    return { name, contract: { format: "json", schemaName, fingerprint } };
  };
  return {
    protocolVersion: "1.0",
    streamlet: {
      name: streamlet.name,
      description: streamlet.description,
      inlets: streamlet.inlets.map(port),
      outlets: streamlet.outlets.map(port),
      configParameters: streamlet.parameters?.map((parameter) => ({
        key: parameter.key,
        type: ankka.ConfigType[parameter.type],
        defaultValue: parameter.default,
        description: parameter.description,
      })),
    },
  };
}

function unary<Request>(answer: (request: Request) => object): handleUnaryCall<Request, object> {
  return (call, reply) => reply(null, answer(call.request));
}

/** Tells grpc-js the methods of a generated service, and how to encode their messages. */
function definition(service: DescService): ServiceDefinition {
  const methods = service.methods.map(({ localName, name, methodKind, input, output }) => [
    localName,
    {
      path: `/${service.typeName}/${name}`,
      requestStream: methodKind === "bidi_streaming",
      responseStream: methodKind === "bidi_streaming",
      requestDeserialize: (bytes: Buffer) => fromBinary(input, bytes),
      responseSerialize: (fields: Message) => Buffer.from(toBinary(output, create(output, fields))),
    },
  ]);
  return Object.fromEntries(methods);
}
