"""The parts of a network, started one by one. docs/by-hand.md describes them."""
