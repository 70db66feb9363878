"""Lists the known leaks of the packages in an environment or a file, with no network and no measuring."""
