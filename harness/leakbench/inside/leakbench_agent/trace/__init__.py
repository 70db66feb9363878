"""Finds the call stacks that allocate memory, start threads and open descriptors in this process."""
