"""The nightly job: measures the newest releases, and speaks only when something has changed."""
