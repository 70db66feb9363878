"""Runs pytest's tests as workloads, and screens them for growth."""
