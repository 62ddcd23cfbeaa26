"""The Python interface: every name that programs may rely on."""
