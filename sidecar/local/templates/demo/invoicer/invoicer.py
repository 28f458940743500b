from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve


class Invoicer(Streamlet):
    name = "invoicer"
    description = "Writes an invoice for each cart."

    carts = JsonInlet("in", schema_name="cart-events.v1")
    invoices = JsonOutlet("out", schema_name="invoices.v1")

    def process_record(self, record):
        cart = self.carts.decode(record)
        yield self.invoices.emit(record, value={"cart": cart["id"], "cents": cart["total"] * 100})


if __name__ == "__main__":
    serve(Invoicer())
