def reported():
    raise AssertionError("It should have been skipped.")
