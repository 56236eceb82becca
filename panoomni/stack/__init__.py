"""Installing and checking the mmdet3d stack, which training needs and detection does not."""
