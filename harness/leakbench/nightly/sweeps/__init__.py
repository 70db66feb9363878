"""The part of a night that sweeps the tests of libraries' newest releases."""
