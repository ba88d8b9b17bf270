"""Delegation to other machines: `remote` is the parent's side, and the rest the worker's."""
