"""The `panoomni` command. Each command's module imports torch only when it runs, so that help comes at once."""
