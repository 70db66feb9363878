"""Finds leaks with a library's own tests: it screens each, confirms the suspects, and groups them."""
