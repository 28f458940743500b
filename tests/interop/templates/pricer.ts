// In place of the project's handler: it does what a record's value tells it to.
import { existsSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";

import type { Streamlet } from "./streamlet/types.js";

export const pricer: Streamlet = {
  name: "obedient",
  inlets: [{ name: "in", schemaName: "any.v1" }],
  outlets: ["out", "other"].map((name) => ({ name, schemaName: "any.v1" })),

  async handle(record) {
    const outlet = "out";
    const [order, path = ""] = String(record.value).split(" ");
    switch (order) {
      case "fail":
        throw `as told \ud800${"é".repeat(50_000)}`;
      case "panic":
        throw new Error("as told");
      case "stray":
        return [{ outlet }, { outlet: "nowhere" }];
      case "huge":
        return [{ outlet }, { outlet, value: Buffer.alloc(20_000) }];
      case "null": {
        const headers = [{ key: "é", value: null }, { key: "", value: "" }];
        return [{ outlet, key: null, value: null, headers, timestamp: null }];
      }
      case "empty":
        return [{ outlet, key: "", value: "", headers: [], timestamp: 7 }];
      case "edit":
        return [{ outlet, value: record.value!.fill("E", 0, 1) }];
      case "where":
        return [{ outlet, value: `${record.inlet} ${record.partition} ${record.offset}` }];
      case "many":
        return Array.from({ length: 200 }, (_, n) => {
          const value = Buffer.alloc(n, n);
          return { outlet: n % 2 ? "other" : outlet, value, headers: [{ key: "n", value }] };
        });
      case "await":
        console.log(`awaiting ${path}`);
        while (!existsSync(path)) await delay(10);
    }
    return [{ outlet }];
  },
};
