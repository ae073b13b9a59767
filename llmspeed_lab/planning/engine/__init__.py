"""The memory of `lab.Engine`. The engine sizes itself by the same arithmetic as a plan of it."""
