// asyncapi.js DOCUMENT...: the errors and warnings that AsyncAPI's parser has for each.
const fs = require("node:fs");
const { Parser } = require("@asyncapi/parser");
const { AvroSchemaParser } = require("@asyncapi/avro-schema-parser");

async function check(file) {
  const parser = new Parser({ schemaParsers: [AvroSchemaParser()] });
  const { document, diagnostics } = await parser.parse(fs.readFileSync(file, "utf8"));
  const serious = diagnostics.filter(({ severity }) => severity <= 1);
  return {
    operations: document?.operations().length ?? null,
    problems: serious.map(({ path, message }) => `${path.join("/")}: ${message}`),
  };
}

Promise.all(process.argv.slice(2).map(check)).then((all) => console.log(JSON.stringify(all)));
