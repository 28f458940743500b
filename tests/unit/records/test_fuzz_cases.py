"""The first cases of the fuzzer, without its sanitizers."""

from tests.chaos import fuzz_records


def test_mutated_input_gets_the_same_treatment_from_both(kernel):
    outcomes = fuzz_records.compare(kernel, range(1000))
    assert {"accepted", "CorruptBatch", "MalformedColumns", "EmitsTooLarge"} <= set(outcomes)
