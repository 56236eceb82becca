"""Making info files: converters for datasets, and rendered scenes."""
