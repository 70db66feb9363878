"""The nightly job: measures the newest releases, and reports only what has changed."""
