import assert from "node:assert/strict";
import { test } from "node:test";

import { pricer } from "./pricer.js";

async function price(order: object) {
  const value = Buffer.from(JSON.stringify(order));
  const place = { inlet: "in", partition: 0, offset: 0n };
  const record = { key: Buffer.from("c-1"), value, headers: [], timestamp: null, ...place };
  return pricer.handle(record, { "shipping-cents": 100 });
}

test("an order gets a total, and nothing else changes", async () => {
  assert.deepEqual(await price({ item: "tea", quantity: 2, cents: 450 }), [
    { outlet: "out", value: '{"item":"tea","quantity":2,"cents":450,"total_cents":1000}' },
  ]);
});

test("an order without a price fails", async () => {
  await assert.rejects(price({ quantity: 2 }), /no integer "cents"/);
});
