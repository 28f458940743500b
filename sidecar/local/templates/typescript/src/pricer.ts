import type { Streamlet } from "./streamlet/types.js";

interface Order {
  quantity: number;
  cents: number;
}

export const pricer: Streamlet<{ "shipping-cents": number }> = {
  name: "pricer",
  description: "Adds a total to each order.",
  inlets: [{ name: "in", schemaName: "orders.v1" }],
  outlets: [{ name: "out", schemaName: "priced-orders.v1" }],
  parameters: [
    { key: "shipping-cents", type: "INTEGER", default: "500", description: "Added to each total." },
  ],

  // Returning acknowledges the record. Throwing fails it, and it is delivered again.
  handle(record, config) {
    const order = readOrder(record.value);
    const total = order.quantity * order.cents + config["shipping-cents"];
    // The new record keeps the key and headers of the old one.
    return [{ outlet: "out", value: JSON.stringify({ ...order, total_cents: total }) }];
  },
};

function readOrder(value: Buffer | null): Order {
  let order;
  try {
    order = JSON.parse(value?.toString() ?? "null");
  } catch {
    // The parser's own message quotes the record, and would put it in the sidecar's log.
    throw new Error("the order is not JSON");
  }
  for (const field of ["quantity", "cents"]) {
    if (!Number.isSafeInteger(order?.[field])) {
      throw new Error(`the order has no integer "${field}"`);
    }
  }
  return order;
}
