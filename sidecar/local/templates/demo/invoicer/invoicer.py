from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, json, serve


class Invoicer(Streamlet):
    name = "invoicer"
    description = "Writes an invoice for each cart."

    carts = JsonInlet("in", schema_name="cart-events.v1")
    invoices = JsonOutlet("out", schema_name="invoices.v1")

    def process(self, batch):
        for record in batch:
            cart = json.loads(record.value)
            invoice = {"cart": cart["id"], "cents": cart["total"] * 100}
            yield self.invoices.emit(record, value=json.dumps(invoice))


if __name__ == "__main__":
    serve(Invoicer())
