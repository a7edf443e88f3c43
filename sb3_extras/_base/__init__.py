"""The base class, which wires the parts together."""
