import unittest

from pricer import Pricer

from sidecar.sdk import Record, json
from sidecar.sdk.testing import BatchFailed, Harness


class PricerTest(unittest.TestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(Pricer(), {"shipping-cents": 100}))

    def test_an_order_gets_a_total_and_keeps_its_key(self):
        order = Record(key=b"c-1", value=json.dumps({"quantity": 2, "cents": 450}))
        [priced] = self.harness.run([order])["out"]
        self.assertEqual(priced.key, b"c-1")
        self.assertEqual(json.loads(priced.value)["total_cents"], 1000)

    def test_an_order_without_a_price_fails(self):
        with self.assertRaises(BatchFailed):
            self.harness.run([json.dumps({"quantity": 2})])
