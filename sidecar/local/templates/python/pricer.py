from sidecar.sdk import IntegerParameter, JsonInlet, JsonOutlet, Streamlet, serve


class Pricer(Streamlet):
    name = "pricer"
    description = "Adds a total to each order."

    orders = JsonInlet("in", schema_name="orders.v1")
    priced = JsonOutlet("out", schema_name="priced-orders.v1")
    shipping = IntegerParameter("shipping-cents", default=500, description="Added to each total.")

    def process_record(self, record):
        """Returning acknowledges the record. Raising fails it, and it is delivered again."""
        order = self.orders.decode(record)
        order["total_cents"] = order["quantity"] * order["cents"] + self.config[self.shipping]
        # The new record keeps the key and headers of the old one.
        yield self.priced.emit(record, value=order)


if __name__ == "__main__":
    serve(Pricer())
