"""Locks: the exact files of each stack that a case pins. docs/locks.md describes them."""
