"""What crosses a wire: messages, their codec, ZeroMQ links, keys and link faults."""
