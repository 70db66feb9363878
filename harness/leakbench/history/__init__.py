"""The stored results of each release and night, and the rule for a regression between two of them."""
