"""One converter a dataset. Each module's `convert` takes a `driver.Target` and the options of its command."""
