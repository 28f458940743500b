from sidecar.sdk import IntegerParameter, JsonInlet, JsonOutlet, Streamlet, json, serve


class CartRouter(Streamlet):
    name = "cart-router"
    description = "Sends large carts for review, and passes the rest on."

    carts = JsonInlet("in", schema_name="cart-events.v1")
    valid = JsonOutlet("valid", schema_name="cart-events.v1")
    review = JsonOutlet("review", schema_name="cart-events.v1")
    threshold = IntegerParameter(
        "review-threshold", default=100, description="The largest total that needs no review."
    )

    def process(self, batch):
        for record in batch:
            outlet = self.review if self.needs_review(record) else self.valid
            yield outlet.emit(record)

    def needs_review(self, record):
        cart = json.loads(record.value)
        return cart["total"] > self.config[self.threshold]


if __name__ == "__main__":
    serve(CartRouter())
