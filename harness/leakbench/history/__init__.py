"""The stored results of each release, night and commit, and the rule for a regression between two of them."""
