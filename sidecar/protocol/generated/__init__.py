"""Message classes. `proto/generate.py` writes the other files here: do not edit them."""

from google.protobuf.descriptor_pool import DescriptorPool

# A pool of our own, so that a program can also load another copy of `ankka.flow.v1`.
POOL = DescriptorPool()
