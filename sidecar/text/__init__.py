"""Reading what people write, and writing for people to read. Imports nothing else of ours."""
