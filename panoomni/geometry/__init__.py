"""The ERP camera, boxes, views and overlaps, in plain torch. docs/conventions.md defines the frame."""
